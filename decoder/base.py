"""The contract between a model and the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from util.audio.spectrum import Spectrum
from util.batch import Batch
from util.config.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Setup:
    """The sizes, statistics and speaker encoder with which a trainer builds its networks."""

    spectrum: Spectrum
    content_dim: int
    speaker_encoder: nn.Module  # maps `Batch.speaker` to (B, speaker_dim); it trains with the decoder
    speaker_dim: int
    mel_mean: Tensor  # (n_mels,) over the training set
    mel_deviation: Tensor  # (n_mels,)
    prosody_inputs: tuple[str, ...] = ("pitch", "energy")  # those that the conditioning passes on
    prosody_bins: int | None = None  # the steps in which it does so; None is continuous
    units: Tensor | None = None  # (K, content_dim): it replaces each content frame by the nearest of these
    alphabet: str = ""  # the characters of a model that writes text
    content_statistics: tuple[Tensor, Tensor] | None = None  # mean and deviation (content_dim,) of raw channels


@dataclass(frozen=True)
class Phase:
    """A phase is the modules that one optimiser trains. A parameter belongs to exactly one phase."""

    modules: Sequence[nn.Module]
    start_step: int = 0  # the phase sits out this many steps
    averaged: bool = True  # whether synthesis uses it, so that it needs an EMA


@dataclass(frozen=True)
class Step:
    """The state that the phases share while they run on one batch."""

    number: int  # steps completed so far
    shared: dict[str, Tensor] = field(default_factory=dict)  # detached results that a phase leaves for later ones
    tallies: dict[str, tuple[float, float]] = field(default_factory=dict)

    def tally(self, name: str, total: float, count: float) -> None:
        """Add to one of `Trainer.tallied`, which is logged as the sum of the totals over that of the counts."""
        before = self.tallies.get(name, (0.0, 0.0))
        self.tallies[name] = before[0] + total, before[1] + count


@dataclass(frozen=True)
class Block:
    """The next T frames of a live stream, for one talker."""

    content: Tensor  # (1, U, D): the last frame of the block before, then this block's
    content_position: Tensor  # (1, T) fractional index into U at each frame's time
    pitch: Tensor  # (1, T) Hz, held through unvoiced frames
    speaker: Tensor  # (1, speaker_dim), an embedding
    noise: Tensor  # (1, T, hop_length), standard normal
    phonation: Tensor = field(default_factory=lambda: torch.zeros(1, 1))  # (1, T): 1 sung, -1 whispered, else 0


class Trainer(nn.Module, ABC):
    """A model's networks, losses and synthesis. The loop owns everything else.

    The loop builds it as `cls(settings, setup)`. For each batch it calls `losses` once for every phase
    that has started, in order, with the other phases' parameters frozen; then it steps all optimisers.

    A section of the settings named `sampling` may change at conversion and on resuming, so no weight may depend on it.
    """

    settings_class: ClassVar[type[Settings]]  # validates `decoder_params`
    features: ClassVar[frozenset[str]]  # which of "content", "prosody", "mel" and "wave" `losses` reads
    loss_weights: ClassVar[Mapping[str, Mapping[str, float]]]  # default weights, by phase and loss name
    tallied: ClassVar[tuple[str, ...]] = ()  # metrics that `losses` may give to `Step.tally`, and that train nothing
    output: ClassVar[Literal["mel", "wave", "text", "content", "mask"]]
    converts: ClassVar[bool] = True  # False where `synthesize` reads `Batch.mel`, as in a vocoder
    takes_discrete_inputs: ClassVar[bool] = True  # False refuses the settings `content_units` and `prosody_bins`
    decides_length: bool = False  # if so, conversion calls `synthesize_freely`
    samples_slowly: bool = False  # if so, validation on a CPU synthesises only a few seconds

    def __init__(self, settings: Any, setup: Setup) -> None:
        super().__init__()

    @classmethod
    def check(cls, settings: Any, spectrum: Spectrum) -> None:
        """Raise TimbrelError if the settings cannot work with `spectrum`. Called before any data is read."""

    def initialise(self) -> None:
        """Load any pretrained parts. It is called when a run starts from no checkpoint or base."""

    def load_base(self, weights: Mapping[str, Tensor], settings: Any) -> None:
        """Start from the state dict of a base, whose own `settings` may differ where they change no weight's shape."""
        self.load_state_dict(weights)

    def fit_to(self, batches: Iterable[Batch]) -> None:
        """Set any weights that the data decides without gradients, after `initialise` or `load_base`.

        Each batch is one whole training item, in a random order and with at most a few dozen of each speaker. They are
        read only as they are taken. The trainer is in eval mode.
        """

    def phases(self) -> Mapping[str, Phase]:
        """Return the phases, named as in `loss_weights`. By default one phase trains everything."""
        (name,) = self.loss_weights
        return {name: Phase([self])}

    @abstractmethod
    def losses(self, phase: str, batch: Batch, step: Step) -> dict[str, Tensor]:
        """Return the phase's unweighted losses, each as a sum over the `loss_count` things that it measures."""

    def loss_count(self, name: str, batch: Batch) -> int:
        """Return how many things the loss is summed over, which by default are the valid frames.

        It is asked before any forward pass, so that the loop can divide by the count of the whole step,
        across processes and accumulation.
        """
        return sum(batch.lengths)

    @abstractmethod
    def synthesize(self, batch: Batch) -> Tensor:
        """Return log-mel (B, T, n_mels) or samples (B, T * hop_length), from content, prosody and speaker alone.

        A decoder that sings differently from how it speaks reads `Batch.sung`. Where `output` is "text", the result is
        CTC's log probabilities (B, U, symbols); for "content" it is frames (B, U, D), and for "mask" (B, T, bins).
        """

    def synthesize_freely(self, batch: Batch) -> Tensor:
        """Synthesise a batch of one item, for as many frames as the decoder itself decides."""
        return self.synthesize(batch)

    def output_rate(self, rate: int, top_hz: float) -> int:
        """Choose the rate of converted files, for synthesis at `rate` and training speech with sound up to `top_hz`."""
        return rate

    @classmethod
    def can_stream(cls, settings: Any) -> bool:
        """Say whether a decoder with these settings reads no later frame, and so implements `stream`."""
        return False

    def initial_state(self) -> list[Tensor]:
        """Return the state with which a stream begins. Its tensors keep their shapes from block to block."""
        return []

    def stream(self, block: Block, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Return samples (1, T * hop_length) that end at the block's last frame, and the state for the next block.

        It is exported to ONNX, so it must draw no random numbers and must not branch on a tensor's value.
        """
        raise NotImplementedError

    def after_validation(self, figures: Mapping[str, float]) -> None:
        """React to a scheduled validation. Every process calls it while it holds the weights that were validated."""

    def figures(self, batch: Batch) -> Mapping[str, "Figure"]:
        """Return the trainer's own plots of one validation item, by name."""
        return {}
