"""What differs between training a decoder, a vocoder and an encoder. A run looks its task up once."""

from dataclasses import dataclass
from typing import Literal, get_args

from decoder.base import Trainer

# Mean absolute log-mel error of synthesis: it needs no evaluation model, and means the same for every decoder.
SPECTRAL_DISTANCE = "spectral_distance"
ModelMetric = Literal["wer", "cer", "similarity", "naturalness"]


@dataclass(frozen=True)
class Task:
    """The facts about a kind of model that the loop, preparation and validation need."""

    name: Literal["conversion", "resynthesis", "recognition", "distillation", "separation"]
    inputs: tuple[str, ...]  # the features that synthesis reads
    input_keys: tuple[str, ...] = ()  # settings that weights mean nothing without, besides `trainer` and `spectrum`
    resumable_params: tuple[str, ...] = ()  # keys of `decoder_params` that may change on resuming, besides `sampling`
    synthesis_metrics: tuple[str, ...] = (SPECTRAL_DISTANCE,)
    model_metrics: tuple[str, ...] = get_args(ModelMetric)  # those that an evaluation model can give
    learns_voices: bool = True
    has_targets: bool = False  # speakers to convert to, who need sources for validation and frames for retrieval


CONVERSION = Task(
    "conversion", ("content", "prosody"), ("content", "prosody_inputs", "prosody_bins", "speaker"), has_targets=True
)
RESYNTHESIS = Task("resynthesis", ("mel", "prosody"))
RECOGNITION = Task(
    "recognition",
    ("mel",),
    resumable_params=("prior", "augmentation", "matching.beam", "matching.lengths", "matching.replace"),
    synthesis_metrics=(),
    model_metrics=(),
    learns_voices=False,
)
DISTILLATION = Task(
    "distillation",
    ("wave",),
    ("content",),
    ("look_ahead",),
    synthesis_metrics=(),
    model_metrics=(),
    learns_voices=False,
)
SEPARATION = Task("separation", ("wave",), synthesis_metrics=(), model_metrics=(), learns_voices=False)


def task_of(trainer: type[Trainer]) -> Task:
    if trainer.output == "text":
        return RECOGNITION
    if trainer.output == "content":
        return DISTILLATION
    if trainer.output == "mask":
        return SEPARATION
    return CONVERSION if trainer.converts else RESYNTHESIS
