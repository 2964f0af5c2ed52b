"""Computing every metric of one system's audio."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from dataset.cache.hashing import hash_file
from dataset.extractors import extract
from dataset.recordings import Recording
from model.settings import ModelSettings
from timbrel.evaluation.candidate import Candidate
from timbrel.evaluation.folder import SOURCE, TARGET, ReportFolder
from timbrel.evaluation.metrics.f0 import TRACK_CLOCK, compare_pitch, share_in_tune, track_pitch
from timbrel.evaluation.metrics.speaker import CENTROID_SECONDS, centroid
from timbrel.evaluation.metrics.spectral import high_band_share, mel_cepstral_distortion, speech_frames
from timbrel.evaluation.models import EvaluationModels
from timbrel.evaluation.models.whisper import CLIPS_FOR_A_LANGUAGE, WINDOW_SECONDS
from timbrel.evaluation.testset.clips import REFERENCE_SECONDS, read_clip, speech_up_to
from timbrel.evaluation.testset.protocol import Protocol
from timbrel.evaluation.utterance import Scores
from util.audio.core import Audio
from util.audio.features import PITCH, VOICED, with_frame_count
from util.audio.pitch import PitchRange, move_pitch
from util.audio.reader import read_audio
from util.log import with_progress

_FILES_AT_ONCE = 8


class Scorer:
    """Scores the audio in a report's folder against the real speech of its test set."""

    def __init__(self, protocol: Protocol, models: EvaluationModels, folder: ReportFolder) -> None:
        self.protocol, self._models, self.folder = protocol, models, folder
        # These are cached by the audio's hash, since every system is compared with the same sources.
        self._hypotheses: dict[str, str] = {}
        self._tracks: dict[str, np.ndarray] = {}
        self._ranges: dict[str, PitchRange | None] = {}  # the F0 ranges of targets that no voice has

    def score(self, name: str, made_from: str, voice: Candidate | None, seconds: Mapping[int, float]) -> list[Scores]:
        """Score the audio of the system `name`, whose conversions took `seconds` by pair.

        `made_from` is SOURCE or TARGET, the row whose words and F0 contour this one should have kept.
        """
        pairs = [pair for pair in self.protocol.pairs if self.folder.audio(name, pair.number).is_file()]
        results = []
        for index, pair in enumerate(with_progress(pairs, f"Evaluating {name}")):
            if index % _FILES_AT_ONCE == 0:
                coming = pairs[index : index + _FILES_AT_ONCE]
                self._read([(self.folder.audio(name, one.number), one.spoken_in(made_from)) for one in coming])
            path, original = self.folder.audio(name, pair.number), self.folder.audio(made_from, pair.number)
            audio, scores = read_audio(path), Scores(pair.number)
            self._add_words(scores, path, original, pair.spoken_in(made_from))
            scores.add_audio(audio, self._models, self._centroids, pair.target, pair.source.speaker)
            scores.values["high_band"] = high_band_share(audio)
            if name != TARGET:
                f0 = self._track(original)
                is_converted = made_from == SOURCE
                intended = self._intended_pitch(read_audio(original), voice, pair.target) if is_converted else f0
                scores.values |= compare_pitch(self._track(path), f0, intended)
                sung = np.where(np.isnan(f0), np.nan, with_frame_count(intended, len(f0)))
                if (share := share_in_tune(self._track(path), sung)) is not None:
                    scores.values["in_tune"] = share
                if pair.real is not None and pair.is_parallel:
                    real = read_clip(pair.real)[0]
                    scores.values["mcd"] = mel_cepstral_distortion(speech_frames(audio), speech_frames(real))
            if pair.number in seconds:
                scores.add_ratio("rtf", seconds[pair.number], read_audio(original).seconds)
            results.append(scores)
        return results

    def _add_words(self, scores: Scores, path: Path, original: Path, recording: Recording) -> None:
        if self._models.asr is None:
            return
        transcript = self._models.asr.normalise(read_clip(recording)[1] or "", self.languages[recording.speaker])
        scores.add_text(transcript or self._read([(original, recording)])[0], self._read([(path, recording)])[0])
        scores.has_transcript = bool(transcript)

    @cached_property
    def _centroids(self) -> dict[str, np.ndarray]:
        model, centroids = self._models.speaker, {}
        if model is None:
            return {}
        for speaker, recordings in self.protocol.references.items():
            speech = (audio for _, audio in speech_up_to(CENTROID_SECONDS, recordings))
            if embeddings := [model.embed(Audio(one.samples[: WINDOW_SECONDS * one.rate], one.rate)) for one in speech]:
                centroids[speaker] = centroid(embeddings)
        return centroids

    @cached_property
    def languages(self) -> dict[str, str]:
        """The language of each speaker, as the ASR model detects it."""
        assert self._models.asr is not None
        pairs, speech = self.protocol.pairs, defaultdict[str, list[Audio]](list)
        for recording in dict.fromkeys(one for pair in pairs for one in (pair.source, pair.real) if one):
            if len(speech[recording.speaker]) < CLIPS_FOR_A_LANGUAGE:
                speech[recording.speaker].append(read_clip(recording)[0])
        return self._models.asr.languages(speech)

    def _read(self, files: Sequence[tuple[Path, Recording]]) -> list[str]:
        """Transcribe each file in the language of the recording that it was made from."""
        if self._models.asr is None:
            return []
        hashes = [hash_file(path) for path, _ in files]
        unread = {key: file for key, file in zip(hashes, files, strict=True) if key not in self._hypotheses}
        clips = [(read_audio(path), self.languages[recording.speaker]) for path, recording in unread.values()]
        self._hypotheses |= zip(unread, self._models.asr.read(clips), strict=True)
        return [self._hypotheses[key] for key in hashes]

    def _track(self, path: Path) -> np.ndarray:
        if (key := hash_file(path)) not in self._tracks:
            self._tracks[key] = track_pitch(read_audio(path))
        return self._tracks[key]

    def _intended_pitch(self, source: Audio, voice: Candidate | None, target: str) -> np.ndarray:
        """Return the source's F0 in Hz on TRACK_CLOCK, moved into the target's range as conversion moves it."""
        settings, protocol = voice.settings if voice else ModelSettings(trainer=""), self.protocol
        spectrum = settings.spectrum
        tracker = {"prosody": settings.prosody.build(spectrum)}
        if voice is not None and target not in protocol.prompts:
            wanted = voice.statistics.pitch_ranges[voice.statistics.speakers.index(target)]
        elif (wanted := self._ranges.get(target)) is None:
            speech = speech_up_to(REFERENCE_SECONDS, protocol.prompts.get(target) or protocol.references[target])
            prosodies = (extract(audio, tracker)["prosody"] for _, audio in speech)
            wanted = self._ranges[target] = PitchRange.measure(one[one[:, VOICED] > 0, PITCH] for one in prosodies)
        prosody = extract(source, tracker)["prosody"]
        moved = move_pitch(prosody[:, PITCH], prosody[:, VOICED], wanted)
        times = TRACK_CLOCK.times(0, int(source.seconds / TRACK_CLOCK.period) + 1)
        return np.interp(times, spectrum.clock.times(0, len(moved)), moved)
