"""Every setting of a run. configs/base.yaml explains them."""

import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from dataset.corpora import Data, SingleSpeaker
from dataset.perturbation import PerturbationSettings
from dataset.sampler import BatchLimit, Order
from dataset.splits import SplitSettings
from model.files.bases import BaseName
from model.files.migrations import header
from model.settings import ModelSettings
from timbrel.easyvc.settings import EasyVCSettings
from timbrel.evaluation.settings import EvaluationModelSettings
from timbrel.training.config.task import SPECTRAL_DISTANCE, ModelMetric, Task, task_of
from timbrel.training.distributed.settings import DistributedSettings
from timbrel.training.optim import OptimizerSettings, ScheduleSettings
from timbrel.training.progress import Interval, Limits
from util.config.settings import Fraction, Place, Settings, parse_settings
from util.errors import TimbrelError, name_choices
from util.log import Verbosity

TOTAL_LOSS = "loss"
TRAINING_SLICE = "train"  # the name of the validation set that `valid_train_items` makes
S = TypeVar("S", bound=Settings)


def _check_gpu_count(count: Any) -> Any:
    if count != "auto" and not (isinstance(count, int) and count >= 0):
        raise ValueError(f"write auto, 0 for the CPU, or a number of GPUs, not {count!r}.")
    return count


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


_Patterns = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class RunSettings(ModelSettings):
    config_version: PositiveInt = header("timbrel-config")["format_version"]
    seed: NonNegativeInt = 1234
    deterministic: bool = False

    data: Data | None = None
    single_speaker: SingleSpeaker = False
    skip_other_speakers: bool = True
    sources: Place | None = None
    dump_dir: Annotated[str, Field(min_length=1)] = "dump"
    easyvc: EasyVCSettings | None = None
    split: SplitSettings = SplitSettings()
    batch_size: PositiveInt = 16
    batch_frames: PositiveInt | None = None
    crop_frames: PositiveInt | None = None
    first_epoch: Order = "shuffled"
    balance_speakers: bool = False
    perturbation: PerturbationSettings = PerturbationSettings()
    mel_from: Place | None = None
    num_workers: NonNegativeInt = 0

    ngpu: Annotated[int | Literal["auto"], PlainValidator(_check_gpu_count)] = "auto"
    nproc: PositiveInt = 1
    fp16_run: bool = False
    compile: bool = False
    distributed: DistributedSettings = DistributedSettings()

    epochs: PositiveInt | None = 1000
    max_steps: PositiveInt | None = None
    max_minutes: PositiveFloat | None = None
    early_stopping: PositiveInt | None = None
    max_skipped_steps: PositiveInt = 25

    verbosity: Verbosity = "normal"
    trackers: Annotated[tuple[Literal["wandb", "mlflow"], ...], BeforeValidator(_listed)] = ()
    show_freq: Interval = 50
    histogram_freq: Interval | None = None
    valid_freq: Interval = 1
    valid_items: PositiveInt = 200
    valid_sets: dict[str, Place] = Field(default_factory=dict)
    valid_train_items: NonNegativeInt = 0
    valid_previews: NonNegativeInt = 2
    valid_judged: tuple[ModelMetric, ...] = ()
    valid_conversions: PositiveInt = 6
    judges: EvaluationModelSettings = EvaluationModelSettings()
    best_by: str = SPECTRAL_DISTANCE
    min_improvement: NonNegativeFloat = 0.0
    save_freq: Interval = 1
    keep_checkpoints: PositiveInt = 10
    average_checkpoints: Annotated[int, Field(ge=2)] | None = None

    base: BaseName | None = None
    load_only_params: bool = False
    skip_weights: _Patterns = ()
    freeze: _Patterns = ()
    keep_speakers: bool = True

    optimizer: dict[str, Any] = Field(default_factory=dict)
    scheduler: dict[str, Any] = Field(default_factory=dict)
    losses: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    accumulate: PositiveInt = 1
    clip_norm: PositiveFloat | None = None
    ema_decay: Fraction = 0.999

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.epochs is None and self.max_steps is None and self.max_minutes is None:
            raise ValueError("the run would never end. Set one of epochs, max_steps and max_minutes.")
        if (self.average_checkpoints or 0) > self.keep_checkpoints:
            raise ValueError(f"average_checkpoints needs keep_checkpoints at {self.average_checkpoints} or more.")
        for name in self.valid_sets:
            if name == TRAINING_SLICE or not re.fullmatch(r"[\w-]+", name):
                raise ValueError(f"valid_sets cannot have '{name}'. Use letters, digits, - and _, and not 'train'.")
        return self

    @property
    def task(self) -> Task:
        return task_of(self.trainer_class)

    @property
    def merges_speakers(self) -> SingleSpeaker:
        """`single_speaker`, but never `auto` where speakers are held out, since there are then several."""
        return False if self.single_speaker == "auto" and self.split.held_out_speakers else self.single_speaker

    @property
    def batch_limit(self) -> BatchLimit:
        return BatchLimit(self.batch_size, self.batch_frames)

    @property
    def limits(self) -> Limits:
        return Limits(self.epochs, self.max_steps, self.max_minutes)

    @property
    def model_metrics(self) -> list[str]:
        """The metrics that need an evaluation model. A trainer's own metric of the same name takes precedence."""
        wanted = {*self.valid_judged, self.best_by}.difference(self.losses, self.trainer_class.tallied)
        return [name for name in get_args(ModelMetric) if name in wanted]

    def total_loss(self, losses: Mapping[str, float]) -> float:
        """Return the weighted sum of the first phase's losses, which leaves out a discriminator's."""
        names = next(iter(self.trainer_class.loss_weights.values()))
        return sum(self.losses[name] * losses[name] for name in names if name in losses)

    def optimizer_of(self, phase: str) -> OptimizerSettings:
        return self._per_phase(OptimizerSettings, "optimizer", phase)

    def schedule_of(self, phase: str) -> ScheduleSettings:
        return self._per_phase(ScheduleSettings, "scheduler", phase)

    def resolved(self) -> Self:
        """Check the sections that depend on the trainer, and return the settings with their defaults filled in."""
        phases = self.trainer_class.loss_weights
        weights = {name: weight for losses in phases.values() for name, weight in losses.items()}
        for name in self.losses.keys() - weights.keys():
            raise TimbrelError(
                f"Bad setting losses.{name}: {self.trainer} has no such loss. {name_choices(name, weights)}"
            )
        if set(self.valid_judged).difference(self.trainer_class.tallied, self.task.model_metrics):
            raise TimbrelError(f"Bad setting valid_judged: {self.trainer} makes no audio to score. Leave it out.")
        measured = {TOTAL_LOSS, *weights, *self.trainer_class.tallied, *self.task.synthesis_metrics}
        sets = [*self.valid_sets, *([TRAINING_SLICE] if self.valid_train_items else [])]
        metrics = {*measured, *(f"{name}/{metric}" for name in sets for metric in measured)}
        metrics.update(self.task.model_metrics)
        if self.best_by not in metrics:
            raise TimbrelError(
                f"Bad setting best_by: validation has no such metric. {name_choices(self.best_by, metrics)}"
            )
        for schedule in map(self.schedule_of, phases):
            if schedule.zero_from is not None and (self.max_steps or 0) > schedule.zero_from:
                raise TimbrelError(
                    f"max_steps is {self.max_steps}, but the learning rate is zero from step {schedule.zero_from}. "
                    "Raise scheduler.total_steps too."
                )
        return self.model_copy(
            update={
                "decoder_params": self.decoder_settings().model_dump(mode="json"),
                "optimizer": self._filled_in(OptimizerSettings, "optimizer", phases),
                "scheduler": self._filled_in(ScheduleSettings, "scheduler", phases),
                "losses": {**weights, **self.losses},
            }
        )

    def _per_phase(self, cls: type[S], section: str, phase: str | None) -> S:
        """Parse a section for one phase. Its keys hold for all phases, unless a phase's subsection overrides them."""
        given = getattr(self, section)
        shared = {key: value for key, value in given.items() if key not in self.trainer_class.loss_weights}
        if phase not in given:
            return parse_settings(cls, shared, section)
        own = given[phase]
        return parse_settings(cls, {**shared, **own} if isinstance(own, dict) else own, f"{section}.{phase}")

    def _filled_in(self, cls: type[Settings], section: str, phases: Collection[str]) -> dict[str, Any]:
        given = getattr(self, section)
        filled = self._per_phase(cls, section, None).model_dump(mode="json")
        for phase in phases:
            if phase in given:
                filled[phase] = self._per_phase(cls, section, phase).model_dump(mode="json", include=set(given[phase]))
        return filled
