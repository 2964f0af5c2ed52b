"""From a recording to the same words and melody in another voice."""

import operator
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dataset.batching import Example, collate
from model.checkpoint import Checkpoint
from model.files.checkpoints import find_checkpoint
from model.voice import Voice
from timbrel.conversion.analysis import Analyser, Source
from timbrel.conversion.pieces import render_end_to_end, render_in_pieces
from util.audio import Audio
from util.audio_files import write_audio
from util.devices import choose_device
from util.errors import TimbrelError
from util.extractor import ENERGY, PITCH, VOICED
from util.log import log
from util.paths import user_path
from util.pitch import PitchRange, move_pitch
from util.seeds import derive_seed


class Converter:
    """A trained voice, loaded from a run's folder or a checkpoint. `device` defaults to a GPU if there is one.

    `sampling` changes keys of the config's `decoder_params.sampling`, such as {"steps": 4}.
    """

    def __init__(
        self, voice: str | os.PathLike[str], *, device: str | None = None, sampling: Mapping[str, Any] | None = None
    ) -> None:
        where = choose_device(device)
        path = find_checkpoint(user_path(voice))
        checkpoint = Checkpoint.load(path)
        log.info(f"Using {path}, from step {checkpoint.iters}.")
        self._voice = checkpoint.voice(sampling)
        self._voice.trainer.to(where)
        self._analyser = Analyser(self._voice.settings, checkpoint.config, self._voice.statistics.content_dim, where)

    @property
    def speakers(self) -> tuple[str, ...]:
        return self._voice.statistics.speakers

    def convert(
        self,
        source: str | os.PathLike[str],
        output: str | os.PathLike[str],
        *,
        speaker: str | None = None,
        seed: int = 0,
    ) -> None:
        """Write the audio file `source` in the voice of `speaker` to `output`, as loud as the source.

        It is as long too, unless the sampling settings leave that to the decoder.
        `seed` decides the decoder's noise: the same seed gives the same audio, and another gives another take.
        """
        index = self._voice.speaker_index(speaker)
        source, output = user_path(source), user_path(output)
        if source.exists() and output.exists() and output.samefile(source):
            raise TimbrelError(f"{output} is the source itself. Choose another output.")
        pitch = self._voice.statistics.pitch_ranges[index]
        write_audio(output, self._convert(self._analyser.read(source), index, pitch, operator.index(seed)))

    def _convert(self, source: Source, speaker: int, pitch: PitchRange | None, seed: int) -> Audio:
        voice, spectrum = self._voice, self._voice.settings.spectrum
        length, level = source.audio.length_at(spectrum.sample_rate), source.audio.level()
        if level == 0:
            return Audio(np.zeros(length, np.float32), spectrum.sample_rate)
        features, content_clock = self._analyser.features(source)
        whole = _in_range(Example("source", features, speaker, 0, len(features["prosody"]), 0), pitch)

        def render(start: int, end: int) -> np.ndarray:
            piece = replace(whole, start=start, frames=end - start, seed=derive_seed("convert", seed, start))
            batch = collate([piece], spectrum, content_clock)
            wave = voice.speak(batch, freely=voice.trainer.decides_length)
            if not np.isfinite(wave).all():
                raise TimbrelError(
                    "The decoder's output is not finite, so nothing was written. Lower any sampling temperature or "
                    "guidance; if the run diverged, use an earlier checkpoint."
                )
            return wave

        energy = features["prosody"][:, ENERGY]
        if voice.trainer.decides_length:
            wave = render_end_to_end(render, energy, spectrum)
        else:
            wave = render_in_pieces(render, energy, spectrum)[:length]
            wave = np.pad(wave, (0, length - len(wave)))  # some spectra have no frame for a last part of a hop
        return Audio(wave, spectrum.sample_rate).at_level(level)


def retarget(example: Example, voice: Voice, speaker: int) -> Example:
    """The example as `speaker` should say it, with its pitch moved into their range."""
    return replace(_in_range(example, voice.statistics.pitch_ranges[speaker]), speaker=speaker)


def _in_range(example: Example, pitch: PitchRange | None) -> Example:
    prosody = np.array(example.features["prosody"])
    prosody[:, PITCH] = move_pitch(prosody[:, PITCH], prosody[:, VOICED], pitch)
    return replace(example, features={**example.features, "prosody": prosody})
