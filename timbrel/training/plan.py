"""What is settled before any training process starts."""

from dataclasses import dataclass

from dataset.corpus import Corpus
from model.voice import Statistics
from timbrel.training.config import Config
from timbrel.training.hardware import Hardware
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
    validation_is_timed: bool  # not in a comparison, where slow synthesis would cost a decoder its training
