"""Every trainer that a config's `trainer` can name: the built-in ones, and those that other packages offer."""

from collections.abc import Iterable
from importlib.metadata import entry_points
from typing import Generic, TypeVar, cast

from decoder.adaptive.trainer import AdaptiveTrainer
from decoder.base import Trainer
from decoder.diffwave.trainer import DiffWaveTrainer
from decoder.fastspeech2.trainer import FS2Trainer
from decoder.flow.trainer import FlowTrainer
from decoder.grad_tts.trainer import GradTTSTrainer
from decoder.source_filter.trainer import SourceFilterTrainer
from decoder.taco_ar.trainer import TacoARTrainer
from decoder.taco_mol.trainer import TacoMOLTrainer
from decoder.vits.trainer import VITSTrainer
from model.causal.trainer import CausalEncoderTrainer
from model.recognizer.trainer import RecognizerTrainer
from model.separator.trainer import SeparatorTrainer
from model.vocoder.trainable.trainer import VocoderTrainer
from util.errors import TimbrelError, name_choices

T = TypeVar("T")


class Registry(Generic[T]):
    """Subclasses of `base`: the built-in ones, and those that installed packages name in the entry-point `group`.

    A package is imported only when a config asks for its class, so a broken one spoils no other run.
    It cannot replace a built-in class, since that would change what stored checkpoints mean.
    """

    def __init__(self, kind: str, base: type, group: str, built_in: Iterable[type[T]]) -> None:
        self._kind, self._base, self._group = kind, base, group
        self._classes = {cls.__name__: cls for cls in built_in}
        self.built_in = tuple(self._classes)

    def names(self) -> list[str]:
        return sorted({*self._classes, *entry_points(group=self._group).names})

    def packages_offering(self, name: str) -> list[str]:
        points = () if name in self.built_in else entry_points(group=self._group, name=name)
        return [point.dist.name for point in points if point.dist is not None]

    def __getitem__(self, name: str) -> type[T]:
        if name not in self._classes:
            self._classes[name] = self._load(name)
        return self._classes[name]

    def _load(self, name: str) -> type[T]:
        offers = {point.value: point for point in entry_points(group=self._group, name=name)}
        if not offers:
            raise TimbrelError(
                f"There is no {self._kind} named '{name}'. {name_choices(name, self.names())} "
                "If it comes from another package, install that beside Timbrel."
            )
        if len(offers) > 1:
            raise TimbrelError(
                f"Several packages offer the {self._kind} '{name}': {', '.join(sorted(offers))}. Uninstall all but one."
            )
        ((place, point),) = offers.items()
        try:
            cls = point.load()
        except Exception as error:  # importing another package can raise anything
            raise TimbrelError(
                f"The {self._kind} '{name}' cannot be loaded from {place}: {type(error).__name__}: {error}. "
                "Fix or reinstall its package."
            ) from error
        if not (isinstance(cls, type) and issubclass(cls, self._base)):
            raise TimbrelError(f"The entry point '{name}' names {place}, which must subclass {self._base.__name__}.")
        return cast(type[T], cls)


_DECODERS: list[type[Trainer]] = [
    FS2Trainer,
    TacoARTrainer,
    TacoMOLTrainer,
    VITSTrainer,
    GradTTSTrainer,
    DiffWaveTrainer,
    FlowTrainer,
    SourceFilterTrainer,
    AdaptiveTrainer,
]

_OTHERS: list[type[Trainer]] = [VocoderTrainer, RecognizerTrainer, CausalEncoderTrainer, SeparatorTrainer]

TRAINERS: Registry[Trainer] = Registry("trainer", Trainer, "timbrel.trainers", [*_DECODERS, *_OTHERS])
