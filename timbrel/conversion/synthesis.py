"""Converting one analysed mono source to one target, a chunk at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d

from timbrel.conversion.analysis.chunks import ChunkBounds, cross_faded, end_to_end
from timbrel.conversion.analysis.features import FeatureExtractor, FrameFeatures
from timbrel.conversion.analysis.recording import AnalysedChunk, SourceAnalysis
from timbrel.conversion.effort import Effort, spectra
from timbrel.conversion.loudness import gated, match_loudness
from timbrel.conversion.options import Pitch, Scale, ValueOptions
from timbrel.conversion.talkers import Take, Talker
from util.audio.core import Audio
from util.audio.features import PITCH, VOICED
from util.audio.formants import shift_formants
from util.audio.pitch import F0_LIMITS, PitchRange, move_between, move_by_octaves
from util.audio.streams import limited, resampled, with_length
from util.audio.vad import quietest, window_frames
from util.errors import TimbrelError
from util.seeds import derive_seed

_PITCH_REACH = 0.5  # in ln Hz from a voice's median, which is about nine semitones
_NOTE_SECONDS, _GLIDE_SECONDS = 0.08, 0.01  # half-widths of smoothing; the first keeps vibrato from changing the note
_SAMPLE_SECONDS, _LEAST_VOICED_FRAMES = 3.0, 10  # of the speech by which a take is measured

Curve = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from an F0 contour in Hz and its times to the wanted contour


class NotFiniteError(TimbrelError):
    """The decoder has produced NaN or infinite samples."""


@dataclass(frozen=True)
class Synthesizer:
    """A model that is set to one target, with the extractor that computes its input."""

    extractor: FeatureExtractor
    synthesize: Callable[[FrameFeatures], np.ndarray]  # gives samples (T * hop_length,) at the extractor's rate
    pitch_range: PitchRange | None
    rate: int  # the output's default sample rate
    decides_length: bool = False
    has_learnt_pitch: bool = False  # it has no oscillator, and so produces only the pitches that it was trained on

    def blocks(
        self,
        analysis: SourceAnalysis,
        options: ValueOptions,
        rate: int,
        peak: float,
        curve: Curve | None,
        talker: Talker | None,
        advance: Callable[[float], None],
    ) -> Iterator[np.ndarray]:
        """Convert the source to blocks (N,) at `rate`, within `peak`. `advance` is told the seconds of each chunk.

        The source's F0 and effort count from the `talker`'s calm ones, or without those from its own usual ones.
        """
        spectrum = self.extractor.spectrum
        effort = Effort(talker.alpha if talker else None, spectrum.clock.period)

        def waves() -> Iterator[tuple[ChunkBounds, np.ndarray]]:
            for chunk in analysis.chunks("Converting"):
                wave = self._convert_chunk(chunk, analysis, options, curve, talker, effort)
                advance((chunk.bounds.end - chunk.bounds.start) * spectrum.clock.period)
                yield chunk.bounds, wave

        join = end_to_end if self.decides_length else cross_faded
        blocks = resampled(join(waves(), spectrum), spectrum.sample_rate, rate)
        if not self.decides_length:
            blocks = with_length(blocks, analysis.source.length_at(rate))
        return limited(blocks, rate, peak)

    def take_of(self, analysis: SourceAnalysis) -> Take | None:
        """Measure a source by converting some seconds of it. The result is None if it has no voiced speech."""
        (own, _), spectrum = analysis.spoken_and_sung_range, self.extractor.spectrum
        if own is None or self.decides_length:
            return None
        period, least = spectrum.clock.period, min(_SAMPLE_SECONDS / 2, 0.3 * analysis.spoken_seconds)
        for chunk in analysis.chunks("Measuring"):
            voiced = chunk.voice & ~chunk.sung & (chunk.prosody[:, VOICED] > 0)
            if voiced.sum() < max(least / period, _LEAST_VOICED_FRAMES):
                continue
            count = min(len(voiced), round(_SAMPLE_SECONDS / period))
            first = quietest(1.0 - voiced, np.ones(count)) - count // 2
            span, rate = slice(first, first + count), chunk.audio.rate
            audio = Audio(chunk.audio.samples[round(first * period * rate) : round(span.stop * period * rate)], rate)
            prosody, voice = chunk.prosody[span], chunk.voice[span]
            prosody[:, PITCH] = move_between(prosody[:, PITCH], own, self.pitch_range).clip(*F0_LIMITS)
            content = self.extractor.content(analysis.source, audio, (chunk.bounds.first + first) * period)
            converted = Audio(self._wave(FrameFeatures(*content, prosody, voice, 0), analysis), spectrum.sample_rate)
            return Take.measure(own, *(spectra(one, count, period)[voice] for one in (audio, converted)))
        return None

    def share_out_of_range(self, analysis: SourceAnalysis, pitch: Pitch, talker: Talker | None) -> float:
        """Measure the share of voiced frames whose new F0 is too far from what the model has learnt."""
        hz, sung = analysis.voiced_frames()
        if not self.has_learnt_pitch or self.pitch_range is None or not len(hz):
            return 0.0
        distance = np.abs(np.log(self._shift_f0(hz, sung, analysis, pitch, talker)) - self.pitch_range.centre)
        return float(np.mean(distance > max(_PITCH_REACH, 3 * self.pitch_range.spread)))

    def _shift_f0(
        self, hz: np.ndarray, sung: np.ndarray, analysis: SourceAnalysis, pitch: Pitch, talker: Talker | None
    ) -> np.ndarray:
        """Apply `pitch` to a contour (T,). Frames that are `sung` move by whole octaves, and so stay in their key."""
        if pitch.to_target:
            (speech, song), target = analysis.spoken_and_sung_range, self.pitch_range
            spoken = talker.moved(target, speech) if talker and target and speech else target
            hz = np.where(sung, move_by_octaves(hz, song, target), move_between(hz, speech, spoken))
        return hz * 2 ** (pitch.semitones / 12)

    def _convert_chunk(
        self,
        chunk: AnalysedChunk,
        analysis: SourceAnalysis,
        options: ValueOptions,
        curve: Curve | None,
        talker: Talker | None,
        effort: Effort,
    ) -> np.ndarray:
        spectrum, prosody = self.extractor.spectrum, chunk.prosody
        if not chunk.voice.any():
            return np.zeros(chunk.bounds.frames * spectrum.hop_length, np.float32)
        hz = self._shift_f0(prosody[:, PITCH], chunk.sung, analysis, options.parsed_pitch, talker)
        if curve is not None:
            hz = curve(hz, spectrum.clock.times(chunk.bounds.first, len(hz)))
        if (scale := options.parsed_scale) is not None:
            hz = snap_to_scale(hz, scale, spectrum.clock.period)
        prosody[:, PITCH] = hz.clip(*F0_LIMITS)
        seed = derive_seed("convert", options.seed, chunk.bounds.first)
        wave = self._wave(FrameFeatures(*chunk.encode(), prosody, chunk.voice, seed, chunk.sung), analysis)
        if not self.decides_length:
            wave = effort.matched(Audio(wave, spectrum.sample_rate), chunk.audio, chunk.voice & ~chunk.sung)
        if options.formant:
            wave = shift_formants(wave, spectrum.sample_rate, 2 ** (options.formant / 12), prosody[:, PITCH])
        if options.loudness == "voice":
            return gated(wave, chunk.voice, spectrum)
        return match_loudness(wave, chunk.power, chunk.voice, spectrum)

    def _wave(self, features: FrameFeatures, analysis: SourceAnalysis) -> np.ndarray:
        if not np.isfinite(wave := self.synthesize(features)).all():
            raise NotFiniteError(
                f"The decoder's output for {analysis.source.path} is not finite, so nothing was written.",
                "Lower any sampling temperature or guidance; if the run diverged, use an earlier checkpoint.",
            )
        return wave


def snap_to_scale(hz: np.ndarray, scale: Scale, period: float) -> np.ndarray:
    """Move an F0 contour (T,), of frames `period` seconds apart, towards the nearest notes. A is at 440 Hz."""
    pitch = 12 * np.log2(hz / 440) + 9
    held = median_filter(pitch, window_frames(_NOTE_SECONDS, period), mode="nearest")
    intervals = (np.array(scale.notes) - held[:, None] + 6) % 12 - 6
    notes = held + np.take_along_axis(intervals, np.abs(intervals).argmin(axis=1)[:, None], axis=1)[:, 0]
    glided = uniform_filter1d(notes, window_frames(_GLIDE_SECONDS, period))
    return hz * 2 ** (scale.strength * (glided - pitch) / 12)
