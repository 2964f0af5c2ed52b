"""One optimiser step: every phase, over the accumulated batches of every process."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from decoder.base import Phase, Step, Trainer
from timbrel.training.checkpoints.finetune import freeze
from timbrel.training.config.settings import RunSettings
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.hardware import CompiledParts, Hardware, mean_in_rank_order
from timbrel.training.optim import MovingAverage, ScheduledOptimizer
from timbrel.training.progress import TrainingProgress
from util.batch import Batch
from util.devices import Timer
from util.errors import TimbrelError, is_out_of_memory
from util.seeds import derive_seed


@dataclass(frozen=True)
class StepResult:
    """The outcome of one step. All but the timer is the same in every process."""

    losses: dict[str, float]  # unweighted means
    tallies: dict[str, float]
    gradient_norms: dict[str, float]  # by phase, before clipping
    learning_rates: dict[str, float]
    frames: float
    timer: Timer
    skipped: bool  # a loss or gradient was not finite, so no weight changed
    suspects: list[str]  # the recordings behind that; none where it was only float16's loss scale being too high
    status: list[list[float]]  # each of the caller's values, by rank


class _PhaseLosses(nn.Module):
    """A phase as a module that has only its own parameters, so that DDP can synchronise each phase separately."""

    def __init__(self, trainer: Trainer, name: str, phase: Phase) -> None:
        super().__init__()
        self.owned = nn.ModuleList(phase.modules)
        self._losses, self._name = trainer.losses, name

    def forward(self, batch: Batch, step: Step) -> dict[str, Tensor]:
        return self._losses(self._name, batch, step)


class StepRunner:
    """Takes optimiser steps. It owns the optimisers, the EMA, the loss scale and the DDP wrappers."""

    def __init__(self, trainer: Trainer, settings: RunSettings, hardware: Hardware, ranks: Ranks) -> None:
        self._trainer, self._settings, self._hardware, self._ranks = trainer, settings, hardware, ranks
        self._phases = trainer.phases()
        modules = {name: _PhaseLosses(trainer, name, phase) for name, phase in self._phases.items()}
        # Optimisers and averages hold frozen parameters too, so that `freeze` may change when a run resumes.
        owned = {name: _trainable(module) for name, module in modules.items()}
        if sorted(id(one) for some in owned.values() for one in some) != sorted(map(id, _trainable(trainer))):
            raise ValueError(f"Each parameter of {type(trainer).__name__} must belong to exactly one of its phases.")
        self.optimizers = {
            name: ScheduledOptimizer(parameters, settings.optimizer_of(name), settings.schedule_of(name))
            for name, parameters in owned.items()
        }
        self.buffers = Buffers(trainer, freeze(trainer, settings.freeze))
        self._learning = {name: _trainable(module) for name, module in modules.items()}
        self._modules = {name: self._distributed(module) for name, module in modules.items()}
        averaged = {id(p) for name, phase in self._phases.items() if phase.averaged for p in owned[name]}
        self.ema = MovingAverage({n: p for n, p in trainer.named_parameters() if id(p) in averaged}, settings.ema_decay)
        self.scaler = torch.GradScaler(hardware.kind, enabled=hardware.reduced_precision == torch.float16)
        self._compiled = CompiledParts(trainer, settings.compile)
        self.is_updating = False  # left True by an exception that came with the weights half changed

    def step(
        self,
        batches: Sequence[Batch],
        progress: TrainingProgress,
        timer: Timer | None = None,
        stalls: Sequence[int] = (),
        status: Callable[[], Sequence[float]] = tuple,
    ) -> StepResult:
        """Train on this process's `batches`, which are on its device. The gradients stay until the next step.

        `stalls` is validation's history, for a learning rate that falls on a plateau. `status` gives values that all
        processes must know after the step, which then need no reduction of their own.
        """
        timer = timer or Timer(batches[0].mask.device)
        phases = started_phases(self._phases, progress.steps)
        counts, sizes = self._ranks.sums(
            {name: sum(self._trainer.loss_count(name, batch) for batch in batches) for name in self._settings.losses},
            {"frames": sum(sum(batch.lengths) for batch in batches)},
        )
        timer.lap("data")  # with the wait for the other processes' data
        with self._hardware.fast_products(), self._compiled.in_use(), self.buffers.changing() as keep_buffers:
            norms, by_batch, steps = self._gradients(batches, phases, progress, counts, timer)
            losses, totals, tallied, *statuses = self._ranks.sums(
                {name: sum(one.get(name, 0) for one in by_batch) for name in _keys(by_batch)},
                *tally_sums(self._trainer.tallied, steps),
                *map(self._ranks.by_rank, status()),
            )
            skipped = not all(map(math.isfinite, [*losses.values(), *norms.values()]))
            may_overflow = skipped and self.scaler.get_scale() > 1 and all(map(math.isfinite, losses.values()))
            is_fault = skipped and not (may_overflow and self._is_finite_unscaled(batches, phases, progress, counts))
            suspects = self._suspects(batches, by_batch) if is_fault else []

            self.is_updating = True
            rates = {phase: self._update(phase, progress, stalls, skipped) for phase in norms}
            if norms:  # a fault says nothing about the scale, so that stays as it is
                self.scaler.update(self.scaler.get_scale() if is_fault else None)
            if not skipped:
                keep_buffers()
                self.ema.update(progress.steps)
        self.is_updating = False
        timer.lap("optimizer")
        counted = {name: loss for name, loss in losses.items() if counts[name]}
        tallies = means_of(totals, tallied)
        by_rank = [list(one.values()) for one in statuses]
        return StepResult(counted, tallies, norms, rates, sizes["frames"], timer, skipped, suspects, by_rank)

    def is_spent(self, steps: int) -> bool:
        """Whether every learning rate has fallen to zero for good."""
        ends = {name: self.optimizers[name].schedule.zero_from for name in self._phases if self._learning[name]}
        return all(end is not None and steps >= self._phases[name].start_step + end for name, end in ends.items())

    def _distributed(self, module: nn.Module) -> nn.Module:
        if self._ranks.size == 1 or not _trainable(module):
            return module
        wrapped = DistributedDataParallel(module)
        if self._settings.deterministic and self._ranks.size > 2:
            wrapped.register_comm_hook(None, mean_in_rank_order)
        return wrapped

    def _gradients(
        self,
        batches: Sequence[Batch],
        phases: list[str],
        progress: TrainingProgress,
        counts: Mapping[str, float],
        timer: Timer,
    ) -> tuple[dict[str, float], list[dict[str, float]], list[Step]]:
        """Accumulate and clip the gradients. Returns each phase's norm, each batch's losses, and each batch's Step."""
        self._trainer.zero_grad()
        by_batch: list[dict[str, Tensor]] = []
        steps = [Step(progress.steps) for _ in batches]
        for index, (batch, step) in enumerate(zip(batches, steps, strict=True)):
            # Dropout and the like follow from the position, so there is no random state to save.
            torch.manual_seed(derive_seed(self._settings.seed, "step", progress.steps, self._ranks.rank, index))
            by_batch.append({})
            for phase in phases:
                by_batch[-1] |= self._backward(phase, batch, step, counts, timer, index == len(batches) - 1)
            step.shared.clear()
        norms, *shares = _on_host([{phase: self._clip(phase) for phase in phases if self._learning[phase]}, *by_batch])
        return norms, shares, steps

    def _backward(
        self, phase: str, batch: Batch, step: Step, counts: Mapping[str, float], timer: Timer, synchronise: bool
    ) -> dict[str, Tensor]:
        module = self._modules[phase]
        unsynchronised = module.no_sync if isinstance(module, DistributedDataParallel) else nullcontext
        with self._others_frozen(phase), nullcontext() if synchronise else unsynchronised():
            with self._hardware.autocast():
                sums = module(batch, step)
            shares = {name: total / max(counts[name], 1) for name, total in sums.items()}
            weighted = torch.stack([self._settings.losses[name] * share for name, share in shares.items()]).sum()
            timer.lap("forward")
            if self._learning[phase]:
                # DDP averages over the processes, but the counts have divided by them already.
                self.scaler.scale(weighted * self._ranks.size).backward()
            timer.lap("backward")
        return {name: share.detach() for name, share in shares.items()}

    def _clip(self, phase: str) -> Tensor:
        self.scaler.unscale_(self.optimizers[phase].optimizer)
        parameters = self._learning[phase]
        norm = nn.utils.get_total_norm([parameter.grad for parameter in parameters if parameter.grad is not None])
        if self._settings.clip_norm is not None:
            nn.utils.clip_grads_with_norm_(parameters, self._settings.clip_norm, norm)
        return norm

    def _is_finite_unscaled(
        self, batches: Sequence[Batch], phases: list[str], progress: TrainingProgress, counts: Mapping[str, float]
    ) -> bool:
        """Repeat the backward pass without loss scaling, to tell float16's routine overflow from a bad recording."""
        scaler, self.scaler = self.scaler, torch.GradScaler(self._hardware.kind, enabled=False)
        try:
            norms, _, _ = self._gradients(batches, phases, progress, counts, Timer(batches[0].mask.device))
            return all(map(math.isfinite, norms.values()))
        finally:
            self.scaler = scaler

    def _suspects(self, batches: Sequence[Batch], by_batch: Sequence[Mapping[str, float]]) -> list[str]:
        """Name the recordings of the batches whose loss is not finite, or of all batches if only a gradient is not."""
        bad = [one for one, shares in zip(batches, by_batch, strict=True) if not math.isfinite(sum(shares.values()))]
        by_rank = self._ranks.gather({"bad": names_in(bad), "all": names_in(batches)})
        kind = "bad" if any(names["bad"] for names in by_rank) else "all"
        return [name for names in by_rank for name in names[kind]]

    def _update(self, phase: str, progress: TrainingProgress, stalls: Sequence[int], skipped: bool) -> float:
        scheduled, own_step = self.optimizers[phase], progress.steps - self._phases[phase].start_step + 1
        rate = scheduled.set_learning_rate(own_step, progress.epochs, stalls)
        if not skipped:
            self.scaler.step(scheduled.optimizer)
        return rate

    @contextmanager
    def _others_frozen(self, phase: str) -> Iterator[None]:
        """Freeze the other phases, since a generator's loss would compute the discriminator's gradients in vain."""
        others = [parameter for name, owned in self._learning.items() if name != phase for parameter in owned]
        for parameter in others:
            parameter.requires_grad_(False)
        try:
            yield
        finally:
            for parameter in others:
                parameter.requires_grad_(True)


def started_phases(phases: Mapping[str, Phase], steps: int) -> list[str]:
    return [name for name, phase in phases.items() if steps >= phase.start_step]


def _on_host(mappings: Sequence[Mapping[str, Tensor]]) -> list[dict[str, float]]:
    """Fetch scalars in one transfer. This is a step's only wait for the GPU, and decides whether to skip it."""
    values = iter(torch.stack([value.float() for mapping in mappings for value in mapping.values()]).tolist())
    return [{key: next(values) for key in mapping} for mapping in mappings]


def _trainable(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def _keys(mappings: Sequence[Mapping[str, float]]) -> list[str]:
    return list(dict.fromkeys(key for mapping in mappings for key in mapping))


class Buffers:
    """A model's stored buffers, such as batch norm statistics, which a skipped step must leave unchanged."""

    def __init__(self, model: nn.Module, frozen: Collection[str]) -> None:
        stored = model.state_dict().keys()
        self._model, self._frozen = model, frozen
        self._names = [name for name, _ in model.named_buffers() if name in stored]

    @contextmanager
    def changing(self) -> Iterator[Callable[[], None]]:
        """Undo the block's changes, unless it calls the yielded function. Frozen buffers are restored even then."""
        before = {name: buffer.clone() for name, buffer in self._current().items()}

        def keep() -> None:
            for name in before.keys() - self._frozen:
                del before[name]

        try:
            yield keep
        finally:
            with torch.no_grad():
                for name, values in before.items():
                    self._model.get_buffer(name).copy_(values)

    def broadcast_from_main(self, ranks: Ranks) -> None:
        """Copy the main rank's buffers to the others, so that every process validates the model that is saved."""
        for buffer in self._current().values() if ranks.size > 1 else ():
            dist.broadcast(buffer, 0)

    def _current(self) -> dict[str, Tensor]:
        return {name: self._model.get_buffer(name) for name in self._names}


def tally_sums(names: Sequence[str], steps: Sequence[Step]) -> list[dict[str, float]]:
    """Return the totals and the counts of the metrics that these steps have tallied."""
    return [{name: sum(step.tallies.get(name, (0, 0))[part] for step in steps) for name in names} for part in range(2)]


def means_of(totals: Mapping[str, float], counts: Mapping[str, float]) -> dict[str, float]:
    """Divide each total by its count, and leave out a metric that has counted nothing."""
    return {name: totals[name] / count for name, count in counts.items() if count}


def names_in(batches: Sequence[Batch]) -> list[str]:
    return list(dict.fromkeys(name for batch in batches for name in batch.names))


def describe_batch(names: Collection[str]) -> str:
    return f"It had {', '.join(names)}."


@contextmanager
def naming_recordings(batches: Sequence[Batch], work: str, settings: RunSettings, is_cropped: bool) -> Iterator[None]:
    """Add the batches' recordings to any error of the block. `work` says what it was doing, such as "step 7"."""
    try:
        yield
    except TimbrelError as error:
        cause = f"In {work}: {error.problem.cause} {describe_batch(names_in(batches))}"
        raise TimbrelError(cause, error.problem.remedy, error.problem.key) from error
    except Exception as error:
        if is_out_of_memory(error):
            items, frames = max(((len(batch.lengths), max(batch.lengths)) for batch in batches), key=math.prod)
            raise TimbrelError(
                f"Out of memory in {work}, with {items} items of up to {frames} frames. "
                f"{_way_to_save_memory(settings, is_cropped)} {describe_batch(names_in(batches))}"
            ) from error
        error.add_note(f"This was in {work}. {describe_batch(names_in(batches))}")
        raise


def _way_to_save_memory(settings: RunSettings, is_cropped: bool) -> str:
    key = "batch_size" if settings.batch_frames is None else "batch_frames"
    advice = f"Lower {key} from {getattr(settings, key)}; raising accumulate by the same factor keeps the step's size."
    return (
        f"{advice} {'A lower' if settings.crop_frames else 'Setting'} crop_frames helps too." if is_cropped else advice
    )
