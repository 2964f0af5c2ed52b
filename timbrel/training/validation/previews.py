"""TensorBoard previews of validation items: spectrograms and audio, or a recogniser's hypotheses."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle

import numpy as np
import torch
from torch.utils.tensorboard import SummaryWriter

from dataset.corpus import Corpus, Item
from dataset.extractors import MelExtractor
from dataset.recordings import printable
from model.recognizer.alphabet import Alphabet
from model.recognizer.search import greedy
from model.voice import Voice
from timbrel.conversion.synthesis import NotFiniteError
from timbrel.training.config.task import DISTILLATION, RECOGNITION, SEPARATION, Task
from timbrel.training.validation.conversion import ValidationConverter
from timbrel.training.validation.items import batch_of, opening, speakers_in_turn, validation_conversions
from util.audio.core import Audio
from util.audio.features import PITCH, VOICED, with_frame_count
from util.batch import Batch
from util.log import log
from util.plots import Panel, figure_pixels, spectrogram_figure

# It is called with the writer, a tag, the model in eval mode and the step.
Preview = Callable[[SummaryWriter, str, Voice, int], None]


def choose_previews(
    task: Task, corpus: Corpus, items: Sequence[Item], count: int, converter: ValidationConverter
) -> list[Preview]:
    chosen = speakers_in_turn(items)
    if task in (DISTILLATION, SEPARATION):
        return []
    if task is RECOGNITION:
        chosen.sort(key=lambda item: not item.recording.text)
        return [partial(_write_hypothesis, corpus, item) for item in chosen[:count]]
    conversions = cycle((task.has_targets and validation_conversions(corpus, items)) or [None])
    return [partial(_write_audio, corpus, converter, item, next(conversions)) for item in chosen[:count]]


@torch.no_grad()
def _write_audio(
    corpus: Corpus,
    converter: ValidationConverter,
    item: Item,
    conversion: tuple[Item, int] | None,
    writer: SummaryWriter,
    tag: str,
    voice: Voice,
    steps: int,
) -> None:
    """Write the real item and its reconstruction, and the `conversion` of a source to a speaker's index."""
    spectrum, real = corpus.spectrum, batch_of(corpus, opening(corpus, item, voice))
    output = voice.synthesize(real)
    reconstruction = Panel(
        f"reconstructed as {corpus.speakers[item.speaker]}", voice.to_mel(output)[0].cpu().numpy(), _contour(real)
    )
    views = {
        "real": _recorded(f"real: {item.recording.name}", real, spectrum.sample_rate),
        "reconstructed": (reconstruction, Audio(voice.to_wave(output, real), spectrum.sample_rate)),
    }
    if conversion is not None:
        whole, target = conversion
        source = opening(corpus, whole, voice)
        if whole != item:
            views["source"] = _recorded(
                f"source: {source.recording.name}", batch_of(corpus, source), spectrum.sample_rate
            )
        views["converted"] = _converted(corpus, converter, voice, steps, source, target)

    panels = [panel for panel, _ in views.values()]
    figures = {"spectrograms": spectrogram_figure(panels, spectrum), **voice.trainer.figures(real.to(voice.device))}
    for name, figure in figures.items():
        writer.add_image(f"{tag}/{name}", figure_pixels(figure), steps, dataformats="HWC")
    for name, (_, audio) in views.items():
        if audio is not None:
            writer.add_audio(f"{tag}/{name}", np.nan_to_num(audio.samples).clip(-1, 1), steps, audio.rate)


def _recorded(title: str, batch: Batch, rate: int) -> tuple[Panel, Audio | None]:
    """Show real speech. It has no audio if it comes from an EasyVC dump whose recordings are missing."""
    panel = Panel(title, batch.mel[0].numpy(), _contour(batch))
    return panel, Audio(batch.wave[0].numpy(), rate) if batch.wave.numel() else None


def _converted(
    corpus: Corpus, converter: ValidationConverter, voice: Voice, steps: int, source: Item, target: int
) -> tuple[Panel, Audio]:
    """Show a conversion, with the F0 that the decoder was given. Output that is not finite is shown as silence."""
    spectrum = corpus.spectrum
    try:
        audio, inputs = converter.convert(voice, steps, source, target)
    except NotFiniteError:
        audio, inputs = Audio(np.zeros(source.frames * spectrum.hop_length, np.float32), spectrum.sample_rate), []
    mel = MelExtractor(spectrum)(audio)
    # A preview is shorter than a chunk. The decoder is not called at all for a source without a voice.
    prosody = with_frame_count(inputs[0].prosody, len(mel)) if inputs else np.zeros((len(mel), 3))
    contour = np.where(prosody[:, VOICED] > 0, prosody[:, PITCH], np.nan)
    return Panel(f"converted to {corpus.speakers[target]}", mel, contour), audio


def _contour(batch: Batch) -> np.ndarray:
    return np.where(batch.voiced[0].numpy() > 0, batch.pitch[0].numpy(), np.nan)


@torch.no_grad()
def _write_hypothesis(corpus: Corpus, item: Item, writer: SummaryWriter, tag: str, voice: Voice, steps: int) -> None:
    alphabet = Alphabet(voice.statistics.alphabet)
    batch = batch_of(corpus, item, ["mel"])
    hypothesis = alphabet.hypothesis(greedy(voice.synthesize(batch)[0].cpu().numpy()))
    said = [f"said: {alphabet.normalised(item.recording.text)}"] if item.recording.text else []
    lines = [" ".join(printable(item.recording.name).split()), *said, f"read: {hypothesis}"]
    indented = "\n".join(f"    {line}" for line in lines)  # which TensorBoard's Markdown leaves as text
    writer.add_text(f"{tag}/reading", indented, steps)
    log.info(indented, extra={"file_only": True})
    for name, figure in voice.trainer.figures(batch.to(voice.device)).items():
        writer.add_image(f"{tag}/{name}", figure_pixels(figure), steps, dataformats="HWC")
