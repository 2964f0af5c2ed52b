"""Validation losses."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import torch

from dataset import get_dataloader
from dataset.corpus import Corpus, Item
from decoder.base import Step
from decoder.layers.masking import frame_l1
from model.voice import Voice
from timbrel.training.config.settings import TOTAL_LOSS, RunSettings
from timbrel.training.config.task import SPECTRAL_DISTANCE
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.step import means_of, naming_recordings, started_phases, tally_sums
from timbrel.training.validation.items import batch_of, opening, samples_briefly
from util.batch import Batch
from util.seeds import derive_seed

_BRIEFLY_SAMPLED = 3


@torch.no_grad()
def validate(
    voice: Voice,
    corpus: Corpus,
    items: Sequence[Item],
    settings: RunSettings,
    ranks: Ranks,
    steps: int,
    should_stop: Callable[[], bool] = lambda: False,
) -> dict[str, float]:
    """Compute the losses, any spectral distance and the trainer's tallies, with the items divided among the ranks.

    The trainer must be in eval mode.
    """
    trainer = voice.trainer
    items = sorted(items, key=lambda item: item.frames)
    draws = [(index, derive_seed("valid", item.audio_hash, item.start)) for index, item in enumerate(items)]
    runs = settings.batch_limit.cut(range(len(items)), [item.frames for item in items])
    batches = [[draws[index] for index in run] for run in runs[ranks.rank :: ranks.size]]
    sums: dict[str, float] = defaultdict(float)
    counts: dict[str, float] = defaultdict(float)
    tallies = Step(steps)

    def add_distance(batch: Batch) -> None:
        sums[SPECTRAL_DISTANCE] += frame_l1(voice.to_mel(trainer.synthesize(batch)), batch.mel, batch.mask).item()
        counts[SPECTRAL_DISTANCE] += sum(batch.lengths)

    for batch in get_dataloader(corpus, items, batches, trainer.features | {"mel"}):
        if should_stop():
            break
        with naming_recordings([batch], "validation", settings, is_cropped=False):
            torch.manual_seed(batch.seeds[0])
            batch, step = batch.to(voice.device), Step(steps, tallies=tallies.tallies)
            for phase in started_phases(trainer.phases(), steps):
                for name, total in trainer.losses(phase, batch, step).items():
                    sums[name] += total.item()
                    counts[name] += trainer.loss_count(name, batch)
            if SPECTRAL_DISTANCE in settings.task.synthesis_metrics and not samples_briefly(voice):
                add_distance(batch)
    for item in items[:_BRIEFLY_SAMPLED][ranks.rank :: ranks.size] if samples_briefly(voice) else ():
        if not should_stop():
            add_distance(batch_of(corpus, opening(corpus, item, voice)))
    names = [*settings.losses, SPECTRAL_DISTANCE]
    sums, counts, totals, tallied = ranks.sums(
        *({name: values[name] for name in names} for values in (sums, counts)), *tally_sums(trainer.tallied, [tallies])
    )
    metrics = means_of(sums, counts)
    return {TOTAL_LOSS: settings.total_loss(metrics), **metrics, **means_of(totals, tallied)}
