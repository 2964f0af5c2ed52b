"""Scoring a model on held-out items."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np
import torch

from dataset import get_dataloader
from dataset.batching import Example
from dataset.corpus import Corpus, Item
from decoder.base import Step
from decoder.layers.masking import frame_l1
from model.settings import SAMPLING
from model.voice import Voice
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.faults import naming_recordings
from timbrel.training.settings import SPECTRAL_DISTANCE, TOTAL_LOSS, RunSettings
from timbrel.training.stepper import started_phases
from timbrel.training.tallies import tallied_means
from util.extractor import PITCH, VOICED
from util.pitch import move_pitch
from util.seeds import derive_seed


def validation_items(corpus: Corpus, most: int) -> list[Item]:
    """Without a validation split, training items stand in."""
    return fixed_choice(corpus.items["valid"] or corpus.items["train"], most)


def fixed_choice(items: Sequence[Item], most: int) -> list[Item]:
    """The same whatever the seed, and with the speakers mixed."""
    return sorted(items, key=lambda item: (item.audio_hash, item.start))[:most]


def speakers_in_turn(items: Sequence[Item]) -> list[Item]:
    """One of each speaker before a second of any."""
    by_speaker = defaultdict(list)
    for item in sorted(items, key=lambda item: item.speaker):
        by_speaker[item.speaker].append(item)
    return [item for turn in zip_longest(*by_speaker.values()) for item in turn if item]


def validation_conversions(corpus: Corpus, items: Sequence[Item]) -> list[tuple[Item, int]]:
    """Sources with their targets: each item goes to another speaker, and a single speaker gets others' speech."""
    speakers = len(corpus.speakers)
    if speakers == 1:
        return [(source, 0) for source in corpus.sources]
    return [
        (item, (item.speaker + 1 + number // speakers % (speakers - 1)) % speakers)
        for number, item in enumerate(speakers_in_turn(items))
    ]


def retarget(example: Example, voice: Voice, speaker: int) -> Example:
    """The example as `speaker` should say it, with its pitch moved into their range."""
    prosody = np.array(example.features["prosody"])
    prosody[:, PITCH] = move_pitch(prosody[:, PITCH], prosody[:, VOICED], voice.statistics.pitch_ranges[speaker])
    return replace(example, features={**example.features, "prosody": prosody}, speaker=speaker)


def fingerprint(items: Sequence[Item], settings: RunSettings) -> str:
    """Scores can be compared only where this is the same."""
    terms = [settings.best_by, settings.decoder_params.get(SAMPLING)]
    if settings.best_by.rpartition("/")[2] == TOTAL_LOSS:
        terms.append(settings.losses)
    if settings.best_by in settings.judged_figures:
        terms += [settings.judges.model_dump(), settings.valid_conversions, settings.vocoder.model_dump()]
    places = [f"{item.audio_hash}:{item.start}" for item in items]
    return f"{derive_seed(json.dumps(terms, sort_keys=True), *places):x}"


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
    """The losses, any spectral distance and the trainer's tallies, each item counted once. It is in eval mode."""
    trainer = voice.trainer
    items = sorted(items, key=lambda item: item.frames)
    draws = [(index, derive_seed("valid", item.audio_hash, item.start)) for index, item in enumerate(items)]
    runs = settings.batch_limit.cut(range(len(items)), [item.frames for item in items])
    batches = [[draws[index] for index in run] for run in runs[ranks.rank :: ranks.size]]
    sums: dict[str, float] = defaultdict(float)
    counts: dict[str, float] = defaultdict(float)
    tallies = Step(steps)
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
            if trainer.output != "text":
                mel = voice.to_mel(trainer.synthesize(batch))
                sums[SPECTRAL_DISTANCE] += frame_l1(mel, batch.mel, batch.mask).item()
                counts[SPECTRAL_DISTANCE] += sum(batch.lengths)
    names = [*settings.losses, SPECTRAL_DISTANCE]
    sums, counts = (ranks.sum({name: values[name] for name in names}) for values in (sums, counts))
    figures = {name: sums[name] / counts[name] for name in names if counts[name]}
    return {TOTAL_LOSS: settings.total_loss(figures), **figures, **tallied_means(trainer.tallied, [tallies], ranks)}
