"""Everything that changes as a run trains, and its way into and out of a checkpoint."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Protocol

import torch

from dataset.ledger import Ledger
from model import build_model
from model.checkpoint import Checkpoint
from timbrel.training.plan import Plan
from timbrel.training.position import Position
from timbrel.training.ranks import Ranks
from timbrel.training.stepper import Stepper
from util.log import log
from util.seeds import derive_seed


class _Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any], /) -> None: ...


class RunState:
    def __init__(self, plan: Plan, ranks: Ranks, steps_per_epoch: int) -> None:
        self._plan = plan
        settings, start = plan.config.settings, plan.start
        torch.manual_seed(derive_seed(settings.seed, "weights"))
        self.voice = build_model(settings, plan.statistics)
        checkpoint = None
        if start is not None:
            checkpoint = Checkpoint.load(start.path)
            start.load_weights(checkpoint, self.voice, settings)
        self.voice.trainer.to(plan.hardware.device(ranks.rank))
        self.stepper = Stepper(self.voice.trainer, settings, plan.hardware, ranks)
        self.position = Position(steps_per_epoch)
        self._recordings = Ledger.of(plan.corpus, start.ledger if start else None).tensors()

        if start is None or checkpoint is None:
            log.info("Starting from fresh weights.")
        elif start.resumes:
            self._resume(checkpoint)
            log.info(
                f"Resumed from {start.path} at step {checkpoint.iters}, after {checkpoint.epochs} epochs: "
                "weights, optimisers, schedules, EMA and counters."
            )
        else:
            log.info(f"Loaded weights only from {start.path} (load_only_params): optimisers and counters start afresh.")

    def checkpoint(self, name: str, score: float | None = None, scored_on: str | None = None) -> Checkpoint:
        training = {key: part.state_dict() for key, part in self._parts().items()}
        return Checkpoint(
            config=self._plan.config.settings.model_dump(mode="json"),
            statistics=self._plan.statistics.model_dump(mode="json"),
            model=_on_cpu(self.voice.trainer.state_dict()),
            ema=_on_cpu(self.stepper.ema.state_dict()),
            epochs=self.position.epochs,
            iters=self.position.steps,
            training={"position": asdict(self.position), **_on_cpu(training)},
            score=score,
            scored_on=scored_on,
            run_id=self._plan.shelf.run_id,
            saved_as=name,
            recordings=self._recordings,
        )

    def _resume(self, checkpoint: Checkpoint) -> None:
        self.stepper.ema.load_state_dict(checkpoint.ema)
        self.position = Position(**checkpoint.training["position"]).with_epoch_length(self.position.steps_per_epoch)
        for key, part in self._parts().items():
            if saved := checkpoint.training[key]:  # the scaler has no state unless it ran in float16
                part.load_state_dict(saved)

    def _parts(self) -> dict[str, _Stateful]:
        """State that registers here is saved and resumed with no further code."""
        optimizers = {f"optimizer.{phase}": optimizer for phase, optimizer in self.stepper.optimizers.items()}
        return {**optimizers, "scaler": self.stepper.scaler}


def _on_cpu(state: Mapping[Any, Any]) -> dict[Any, Any]:
    """So that the file opens on a machine without a GPU, even by a plain `torch.load`."""
    return {
        key: value.cpu() if isinstance(value, torch.Tensor) else _on_cpu(value) if isinstance(value, dict) else value
        for key, value in state.items()
    }
