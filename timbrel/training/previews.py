"""Figures and audio of validation items: real, reconstructed, and converted to another speaker."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np
import torch
from torch.utils.tensorboard import SummaryWriter

from dataset.batching import Example, collate
from dataset.corpus import Corpus, Item
from model.voice import Voice
from timbrel.training.validation import retarget, speakers_in_turn, validation_conversions
from util.batch import Batch
from util.figures import Panel, figure_pixels, spectrogram_figure

_MAX_SECONDS = 8.0


def write_previews(
    writer: SummaryWriter,
    voice: Voice,
    corpus: Corpus,
    items: Sequence[Item],
    count: int,
    steps: int,
    should_stop: Callable[[], bool],
) -> None:
    """The trainer must be in eval mode."""
    chosen = speakers_in_turn(items)[:count]
    conversions = cycle((voice.trainer.converts and validation_conversions(corpus, items)) or [None])
    for number, (item, conversion) in enumerate(zip(chosen, conversions, strict=False), 1):
        if should_stop():
            return
        _write_preview(writer, f"preview_{number}", voice, corpus, item, conversion, steps)


@torch.no_grad()
def _write_preview(
    writer: SummaryWriter,
    tag: str,
    voice: Voice,
    corpus: Corpus,
    item: Item,
    conversion: tuple[Item, int] | None,
    steps: int,
) -> None:
    spectrum, speakers = corpus.spectrum, corpus.speakers
    panels, waves = [], {}

    def show(name: str, title: str, example: Example, synthesised: bool) -> Batch:
        batch = collate([example], spectrum, corpus.content_clock)
        output = voice.synthesize(batch) if synthesised else None
        mel = batch.mel if output is None else voice.to_mel(output)
        panels.append(Panel(title, mel[0].cpu().numpy(), _contour(batch)))
        if output is not None:
            waves[name] = voice.to_wave(output, batch)
        elif "wave" in example.features:  # a dump may be there without its audio
            waves[name] = batch.wave[0].numpy()
        return batch

    real = show("real", f"real: {item.recording.name}", _opening(corpus, item), False)
    show("reconstructed", f"reconstructed as {speakers[item.speaker]}", _opening(corpus, item), True)
    if conversion is not None:
        source, target = conversion
        if source != item:
            show("source", f"source: {source.recording.name}", _opening(corpus, source), False)
        show("converted", f"converted to {speakers[target]}", retarget(_opening(corpus, source), voice, target), True)

    figures = {"spectrograms": spectrogram_figure(panels, spectrum), **voice.trainer.figures(real.to(voice.device))}
    for name, figure in figures.items():
        writer.add_image(f"{tag}/{name}", figure_pixels(figure), steps, dataformats="HWC")
    for name, wave in waves.items():
        writer.add_audio(f"{tag}/{name}", np.nan_to_num(wave).clip(-1, 1), steps, spectrum.sample_rate)


def _opening(corpus: Corpus, item: Item) -> Example:
    example = corpus.example(item, ["content", "prosody", "mel", "wave"], seed=0)
    return replace(example, frames=min(example.frames, round(_MAX_SECONDS / corpus.spectrum.clock.period)))


def _contour(batch: Batch) -> np.ndarray:
    return np.where(batch.voiced[0].numpy() > 0, batch.pitch[0].numpy(), np.nan)
