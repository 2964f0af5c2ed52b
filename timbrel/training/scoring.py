"""Validating a stored checkpoint on the run's present data, in the main process alone."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

from model.files.checkpoints import Checkpoint
from model.stored import StoredModel
from timbrel.training.checkpoints.manager import CheckpointManager
from timbrel.training.config.settings import RunSettings
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.setup.plan import Plan
from timbrel.training.setup.retrieval_frames import find_run_frames
from timbrel.training.validation.validator import Criterion, Validator, fingerprint
from util.config.settings import parse_settings
from util.errors import TimbrelError
from util.log import activity, log


def metrics_of(plan: Plan, path: Path) -> dict[str, float]:
    voice = (stored := StoredModel.of_checkpoint(path)).voice()
    voice.trainer.to(plan.hardware.current_device())
    validator = Validator(
        plan.config.settings, plan.corpus, Ranks(), plan.hardware.encoder_device(), partial(find_run_frames, plan)
    )
    with activity(f"Validating {path.name}"):
        return validator.metrics(voice, stored.steps, lambda: False) or {}


def rescore_best(plan: Plan, checkpoints: CheckpointManager, path: Path, criterion: Criterion) -> None:
    """Score best.pth again if only the validation items have changed. Any later weights would replace it otherwise."""
    try:
        best = Checkpoint.load(path)
        if fingerprint([], parse_settings(RunSettings, best.config)) != fingerprint([], plan.config.settings):
            return
        score = criterion.score(metrics_of(plan, path))
    except TimbrelError as error:
        log.warning(error.prefixed(f"Cannot score {path.name} on the new validation items.").problem)
        return
    if math.isfinite(score):
        checkpoints.put(replace(best, score=score, scored_on=criterion.fingerprint))
        log.info(f"The validation items have changed, and {path.name} has {criterion.metric} {score:.3f} on these.")
