"""A recogniser's previews: what it reads in validation items, and its posteriorgrams."""

from collections.abc import Sequence

import torch
from torch.utils.tensorboard import SummaryWriter

from dataset.batching import collate
from dataset.corpus import Corpus, Item
from dataset.recordings import printable
from model.recognizer.alphabet import Alphabet
from model.recognizer.search import greedy
from model.voice import Voice
from timbrel.training.validation import speakers_in_turn
from util.figures import figure_pixels
from util.log import log


@torch.no_grad()
def write_readings(
    writer: SummaryWriter, voice: Voice, corpus: Corpus, items: Sequence[Item], count: int, steps: int
) -> None:
    """The trainer must be in eval mode."""
    alphabet = Alphabet(voice.statistics.alphabet)
    chosen = sorted(speakers_in_turn(items), key=lambda item: not item.recording.text)[:count]
    for number, item in enumerate(chosen, 1):
        batch = collate([corpus.example(item, ["mel"], seed=0)], corpus.spectrum, corpus.content_clock)
        reading = alphabet.reading(greedy(voice.synthesize(batch)[0].cpu().numpy()))
        said = [f"said: {alphabet.normalised(item.recording.text)}"] if item.recording.text else []
        lines = [" ".join(printable(item.recording.name).split()), *said, f"read: {reading}"]
        indented = "\n".join(f"    {line}" for line in lines)  # which TensorBoard's Markdown leaves as text
        writer.add_text(f"preview_{number}/reading", indented, steps)
        log.info(indented, extra={"file_only": True})
        for name, figure in voice.trainer.figures(batch.to(voice.device)).items():
            writer.add_image(f"preview_{number}/{name}", figure_pixels(figure), steps, dataformats="HWC")
