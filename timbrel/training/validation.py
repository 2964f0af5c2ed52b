"""Scoring a model on held-out items."""

import json
from collections import defaultdict
from collections.abc import Sequence

import torch

from dataset import get_dataloader
from dataset.corpus import Corpus, Item
from decoder.base import Step
from decoder.layers.masking import frame_l1
from model.settings import SAMPLING
from model.voice import Voice
from timbrel.training.ranks import Ranks
from timbrel.training.settings import RunSettings
from timbrel.training.stepper import started_phases
from util.seeds import derive_seed

# Mean absolute log-mel error of what synthesis gives: the one figure that means the same for every decoder.
SCORE = "spectral_distance"


def validation_items(corpus: Corpus, most: int) -> list[Item]:
    """A fixed choice that mixes the speakers. Without a validation split, training items stand in."""
    items = corpus.items["valid"] or corpus.items["train"]
    return sorted(items, key=lambda item: (item.audio_hash, item.start))[:most]


def fingerprint(items: Sequence[Item], settings: RunSettings) -> str:
    """Scores can be compared only where this is the same."""
    sampling = json.dumps(settings.decoder_params.get(SAMPLING), sort_keys=True)
    return f"{derive_seed(sampling, *(f'{item.audio_hash}:{item.start}' for item in items)):x}"


@torch.no_grad()
def validate(
    voice: Voice, corpus: Corpus, items: Sequence[Item], settings: RunSettings, ranks: Ranks, steps: int
) -> dict[str, float]:
    """Each loss and SCORE, with every item counted once. The trainer must be in eval mode."""
    trainer = voice.trainer
    items = sorted(items, key=lambda item: item.frames)
    draws = [(index, derive_seed("valid", item.audio_hash, item.start)) for index, item in enumerate(items)]
    batches = [draws[first : first + settings.batch_size] for first in range(0, len(draws), settings.batch_size)]
    sums: dict[str, float] = defaultdict(float)
    counts: dict[str, float] = defaultdict(float)
    for batch in get_dataloader(corpus, items, batches[ranks.rank :: ranks.size], trainer.features | {"mel"}):
        torch.manual_seed(batch.seeds[0])
        batch, step = batch.to(voice.device), Step(steps)
        for phase in started_phases(trainer.phases(), steps):
            for name, total in trainer.losses(phase, batch, step).items():
                sums[name] += total.item()
                counts[name] += trainer.loss_count(name, batch)
        sums[SCORE] += frame_l1(voice.to_mel(trainer.synthesize(batch)), batch.mel, batch.mask).item()
        counts[SCORE] += sum(batch.lengths)
    names = [*settings.losses, SCORE]
    sums, counts = (ranks.sum({name: values[name] for name in names}) for values in (sums, counts))
    return {name: sums[name] / counts[name] for name in names if counts[name]}
