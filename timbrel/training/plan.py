"""What is settled before any training process starts."""

from dataclasses import dataclass, replace

from dataset.corpus import Corpus
from model.voice import Statistics
from timbrel.training.config import Config
from timbrel.training.hardware import Hardware
from timbrel.training.limits import Limits
from timbrel.training.run_folder import RunFolder
from timbrel.training.shelf import Shelf
from timbrel.training.start import Start


@dataclass(frozen=True)
class Plan:
    config: Config
    folder: RunFolder
    shelf: Shelf
    start: Start | None
    hardware: Hardware
    corpus: Corpus
    statistics: Statistics
    # Its minutes then go to steps alone, and to their very end, so that all entries get the same.
    is_compared: bool

    @property
    def limits(self) -> Limits:
        return replace(self.config.settings.limits, prefers_whole_epochs=not self.is_compared)
