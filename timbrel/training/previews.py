"""Figures and audio of validation items: real, reconstructed, and converted to another speaker."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.utils.tensorboard import SummaryWriter

from dataset.batching import collate
from dataset.corpus import Corpus, Item
from model.voice import Voice
from timbrel.conversion.converter import retarget
from util.batch import Batch
from util.figures import Panel, figure_pixels, spectrogram_figure

_MAX_SECONDS = 8.0


def choose_previews(items: Sequence[Item], count: int) -> list[Item]:
    """One of each speaker before a second of any."""
    firsts = list({item.speaker: item for item in reversed(items)}.values())
    firsts.sort(key=lambda item: item.speaker)
    return [*firsts, *(item for item in items if item not in firsts)][:count]


@torch.no_grad()
def write_preview(writer: SummaryWriter, tag: str, voice: Voice, corpus: Corpus, item: Item, steps: int) -> None:
    """The trainer must be in eval mode."""
    spectrum, speakers = corpus.spectrum, corpus.speakers
    example = corpus.example(item, ["content", "prosody", "mel", "wave"], seed=0)
    example = replace(example, frames=min(example.frames, round(_MAX_SECONDS / spectrum.clock.period)))
    real = collate([example], spectrum, corpus.content_clock)
    panels = [Panel(f"real: {item.recording.name}", real.mel[0].numpy(), _contour(real))]
    waves = {"real": real.wave[0].numpy()}

    syntheses = [("reconstructed", f"reconstructed as {speakers[item.speaker]}", real)]
    if len(speakers) > 1:
        target = (item.speaker + 1) % len(speakers)
        converted = collate([retarget(example, voice, target)], spectrum, corpus.content_clock)
        syntheses.append(("converted", f"converted to {speakers[target]}", converted))
    for name, title, batch in syntheses:
        output = voice.synthesize(batch)
        panels.append(Panel(title, voice.to_mel(output)[0].cpu().numpy(), _contour(batch)))
        waves[name] = voice.to_wave(output)

    figures = {"spectrograms": spectrogram_figure(panels, spectrum), **voice.trainer.figures(real.to(voice.device))}
    for name, figure in figures.items():
        writer.add_image(f"{tag}/{name}", figure_pixels(figure), steps, dataformats="HWC")
    for name, wave in waves.items():
        writer.add_audio(f"{tag}/{name}", np.nan_to_num(wave).clip(-1, 1), steps, spectrum.sample_rate)


def _contour(batch: Batch) -> np.ndarray:
    return np.where(batch.voiced[0].numpy() > 0, batch.pitch[0].numpy(), np.nan)
