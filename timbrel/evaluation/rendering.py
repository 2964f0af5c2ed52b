"""Making the audio of each row of a report."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch

from dataset.extraction import MelExtractor, extract
from dataset.hashing import hash_file
from dataset.store import FeatureStore
from timbrel.conversion.converter import Converter
from timbrel.conversion.nearest import NearestFrames
from timbrel.evaluation.candidate import Candidate
from timbrel.evaluation.clips import read_clip, speech_up_to
from timbrel.evaluation.folder import SOURCE, TARGET, ReportFolder
from timbrel.evaluation.protocol import Pair, Protocol
from util.audio import Audio
from util.audio_files import read_audio, write_audio
from util.errors import TimbrelError
from util.extractor import Extractor, Features
from util.isolation import peak_resident_bytes
from util.progress import with_progress

_POOL_SECONDS = 300  # of the target's speech, for nearest neighbours


@dataclass(frozen=True)
class Cost:
    seconds: dict[int, float] = field(default_factory=dict)  # of work, by pair
    peak_memory_bytes: int | None = None
    peak_gpu_bytes: int | None = None


@dataclass(frozen=True)
class Renderer:
    """Each method writes one system's files. Those that measure memory are meant for a process of their own."""

    protocol: Protocol
    folder: ReportFolder
    device: torch.device
    seed: int

    def real_speech(self, name: str) -> Cost:
        for pair in self.protocol.pairs:
            if (recording := pair.source if name == SOURCE else pair.real) is not None:
                audio = read_clip(recording)[0]
                write_audio(self.folder.audio(name, pair.number), audio.at_level(audio.level()))  # floats may exceed 1
        return Cost()

    def vocoded(self, name: str, voice: Candidate) -> Cost:
        spectrum = voice.settings.spectrum
        analysis, vocoder = {"mel": MelExtractor(spectrum)}, voice.settings.vocoder.build(spectrum, self.device)
        for pair in self.protocol.pairs:
            if pair.real is not None:
                real = read_audio(self.folder.audio(TARGET, pair.number))
                wave = vocoder(torch.from_numpy(extract(real, analysis)["mel"]))
                write_audio(self.folder.audio(name, pair.number), _like(real, wave, spectrum.sample_rate))
        return Cost()

    def converted(self, voice: Candidate) -> Cost:
        converter = Converter(voice.path, device=str(self.device), sampling=voice.sampling)
        if hash_file(voice.path) != voice.digest:
            raise TimbrelError(f"{voice.path} has changed since the command began. Let its run end, or score a copy.")

        def convert(pair: Pair, source: Path, output: Path) -> None:
            converter.convert(source, output, speaker=pair.target, seed=self.seed)

        return self._cost(self._timed(voice.name, self.protocol.pairs, convert))

    def nearest_neighbours(self, name: str, voice: Candidate) -> Cost:
        """With the voice's own encoder and vocoder, so that the decoder is all that differs."""
        spectrum, content = voice.settings.spectrum, voice.settings.content.build(self.device)
        extractors: dict[str, Extractor] = {"content": content, "mel": MelExtractor(spectrum)}
        store = FeatureStore(Path(voice.config["dump_dir"]), extractors)
        vocoder = voice.settings.vocoder.build(spectrum, self.device)
        seconds: dict[int, float] = {}

        def pool(target: str) -> Iterator[Features]:
            for recording, audio in speech_up_to(_POOL_SECONDS, self.protocol.references[target]):
                if store.missing(audio_hash := self.protocol.hashes[recording]):
                    yield extract(Audio(audio.samples[: _POOL_SECONDS * audio.rate], audio.rate), extractors)
                else:
                    stored = store.read(audio_hash, extractors)
                    yield {**stored, "mel": stored["mel"][: round(_POOL_SECONDS / spectrum.clock.period)]}

        def convert(pair: Pair, source: Path, output: Path) -> None:
            audio = read_audio(source)
            frames = spectrum.frame_count(audio.length_at(spectrum.sample_rate))
            mel = nearest(extract(audio, {"content": content})["content"], frames)
            write_audio(output, _like(audio, vocoder(mel), spectrum.sample_rate))

        for target in dict.fromkeys(pair.target for pair in self.protocol.pairs):
            if any(speech_up_to(1, self.protocol.references[target])):
                nearest = NearestFrames(pool(target), content.clock, spectrum.clock)
                seconds |= self._timed(name, [pair for pair in self.protocol.pairs if pair.target == target], convert)
        if not seconds:
            raise TimbrelError("It needs recordings of the targets. Give them with --data.")
        return self._cost(seconds)

    def _timed(self, name: str, pairs: Sequence[Pair], convert: Callable[[Pair, Path, Path], None]) -> dict[int, float]:
        seconds = {}
        for pair in with_progress([pairs[0], *pairs], f"Converting with {name}"):  # the first only warms up
            began = time.perf_counter()
            convert(pair, self.folder.audio(SOURCE, pair.number), self.folder.audio(name, pair.number))
            seconds[pair.number] = time.perf_counter() - began
        return seconds

    def _cost(self, seconds: dict[int, float]) -> Cost:
        on_gpu = torch.cuda.max_memory_allocated(self.device) if self.device.type == "cuda" else None
        return Cost(seconds, peak_resident_bytes(), on_gpu)


def _like(original: Audio, wave: torch.Tensor, rate: int) -> Audio:
    """As long and as loud as the original, as a conversion is."""
    return Audio(wave.numpy()[: original.length_at(rate)], rate).at_level(original.level())
