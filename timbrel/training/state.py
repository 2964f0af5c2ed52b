"""Everything that changes as a run trains, and how it is saved and resumed."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Protocol

import torch

from dataset.sampler import BucketSampler
from dataset.split_record import SplitRecord
from dataset.statistics import sample_of_items
from model import build_model
from model.base import start_from_base
from model.files.checkpoints import Checkpoint
from model.stored import StoredModel
from timbrel.training.checkpoints.finetune import load_weights, warn_of_frozen_newcomers
from timbrel.training.checkpoints.resume import circumstances
from timbrel.training.distributed.batch_norm import synchronise_batch_norm
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.progress import TrainingProgress
from timbrel.training.setup.plan import Plan
from timbrel.training.step import StepRunner
from timbrel.training.validation.validator import ScoreHistory
from util.log import log
from util.seeds import derive_seed


class _Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any], /) -> None: ...


class RunState:
    """The model, its optimisers and the position, built afresh or loaded from the plan's checkpoint or base."""

    def __init__(self, plan: Plan, ranks: Ranks, sampler: BucketSampler, scores: ScoreHistory) -> None:
        self._plan, self._scores = plan, scores
        settings, start, device = plan.config.settings, plan.start, plan.hardware.current_device()
        torch.manual_seed(derive_seed(settings.seed, "weights"))
        self.voice = build_model(settings, plan.statistics)
        trainer, checkpoint = self.voice.trainer, None
        if start is not None:
            checkpoint = Checkpoint.load(start.path)
            load_weights(trainer, checkpoint.model, start, settings)
        elif settings.base is None:
            trainer.initialise()
        else:
            start_from_base(StoredModel.of_base(settings.base), trainer)
        trainer.to(device)
        if start is None:
            trainer.eval().fit_to(batch.to(device) for batch in sample_of_items(plan.corpus, trainer.features))
            trainer.train()
        if settings.distributed.sync_batch_norm and ranks.size > 1:
            log.info(f"Synchronised {synchronise_batch_norm(trainer, device)} batch norm layer(s).")
        self.stepper = StepRunner(trainer, settings, plan.hardware, ranks)
        self.progress = TrainingProgress(sampler.steps_in(0))
        self._recordings = SplitRecord.of(plan.corpus, start.split_record if start else None).tensors()
        self._facts = {**self._lineage(), "circumstances": circumstances(plan.corpus, plan.hardware, settings)}
        self._facts["own_config"] = plan.config.own

        if start is None or checkpoint is None:
            log.info(f"Starting from the base {settings.base}." if settings.base else "Starting from fresh weights.")
            if (settings.freeze and not settings.base) or settings.skip_weights:
                log.warning(
                    "freeze and skip_weights are for fine-tuning, but no checkpoint gives weights to start from."
                )
        elif start.resumes:
            self.progress = start.progress.with_epoch_length(sampler.steps_in(start.progress.epochs))
            self._resume(checkpoint)
            log.info(
                f"Resumed from {start.path} at step {checkpoint.iters}, after {checkpoint.epochs} epochs: "
                "weights, optimisers, schedules, EMA and counters."
            )
        else:
            warn_of_frozen_newcomers(trainer, start.statistics.speakers)

    def is_finite(self) -> bool:
        """Whether the weights are finite. A buffer may hold infinities, as an attention mask does, but no NaN."""
        trainer = self.voice.trainer
        has_nan = any(bool(buffer.isnan().any()) for buffer in trainer.buffers())
        return not has_nan and all(bool(parameter.isfinite().all()) for parameter in trainer.parameters())

    def checkpoint(self, name: str, score: float | None = None, scored_on: str | None = None) -> Checkpoint:
        training = {key: part.state_dict() for key, part in self._parts().items()}
        return Checkpoint(
            config=self._plan.config.settings.model_dump(mode="json"),
            statistics=self._plan.statistics.model_dump(mode="json"),
            model=_on_cpu(self.voice.trainer.state_dict()),
            ema=_on_cpu(self.stepper.ema.state_dict()),
            epochs=self.progress.epochs,
            iters=self.progress.steps,
            training={"position": asdict(self.progress), **self._facts, **_on_cpu(training)},
            score=score,
            scored_on=scored_on,
            run_id=self._plan.run_id,
            saved_as=name,
            recordings=self._recordings,
            versions=self._plan.versions,
        )

    def _lineage(self) -> dict[str, Any]:
        """Return the checkpoints that the run began from and last went back to."""
        start = self._plan.start
        if start is not None and start.resumes and start.run_id == self._plan.run_id:
            return {"origin": start.origin, "went_back_to": start.went_back_to}
        return {"origin": start.as_origin() if start else {}, "went_back_to": None}

    def _resume(self, checkpoint: Checkpoint) -> None:
        self.stepper.ema.load_state_dict(checkpoint.ema)
        for key, part in self._parts().items():
            if saved := checkpoint.training.get(key):  # the scaler has no state unless it ran in float16
                part.load_state_dict(saved)

    def _parts(self) -> dict[str, _Stateful]:
        """Return each stateful part by name. Whatever is listed here is saved and resumed with no further code."""
        optimizers = {f"optimizer.{phase}": optimizer for phase, optimizer in self.stepper.optimizers.items()}
        return {**optimizers, "scaler": self.stepper.scaler, "scores": self._scores}


def _on_cpu(state: Mapping[Any, Any]) -> dict[Any, Any]:
    """Move a state's tensors to the CPU, so that even a plain `torch.load` opens the file without a GPU."""
    return {
        key: value.cpu() if isinstance(value, torch.Tensor) else _on_cpu(value) if isinstance(value, dict) else value
        for key, value in state.items()
    }
