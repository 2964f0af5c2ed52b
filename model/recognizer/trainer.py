"""The recogniser's trainer: CTC, distillation and local prior matching."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from decoder.base import Setup, Step, Trainer
from decoder.conditioning import align
from decoder.layers.masking import masked
from model.recognizer.alphabet import Alphabet
from model.recognizer.augmentation import Augmentation, Augmented
from model.recognizer.network import Recognizer
from model.recognizer.priors import Prior
from model.recognizer.search import Symbols, beam_search, greedy
from model.recognizer.settings import MatchingSettings, RecognizerSettings
from util.audio.spectrum import Spectrum
from util.batch import Batch
from util.error_rates import character_errors, word_errors
from util.errors import TimbrelError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Target(NamedTuple):
    symbols: Symbols
    weight: float


def local_prior(log_probs: np.ndarray, settings: MatchingSettings, alphabet: Alphabet, prior: Prior) -> list[Target]:
    """Return the plausible hypotheses for the proposal's output (U, symbols), weighted by the prior to sum to one."""
    least, most = (ratio * len(greedy(log_probs)) for ratio in settings.lengths)
    found = (hypothesis.symbols for hypothesis in beam_search(log_probs, settings.beam))
    # An empty hypothesis is what any language model likes best, and would teach the student to write nothing.
    if not (plausible := [one for one in found if least <= len(one) <= most and alphabet.hypothesis(one)]):
        return []
    weights = torch.tensor(prior.scores([alphabet.spell(one) for one in plausible]), dtype=torch.float64).softmax(dim=0)
    return [Target(*pair) for pair in zip(plausible, weights.tolist(), strict=True)]


class RecognizerTrainer(Trainer):
    """Trains the recogniser, with `Batch.content` as its teacher. A loss is counted in its own items' mel frames."""

    settings_class = RecognizerSettings
    features = frozenset({"content", "mel", "wave"})
    loss_weights = {"generator": {"ctc": 0.3, "teacher": 1.0, "matching": 0.1}}
    tallied = ("wer", "cer", "proposal_cer", "hypotheses", "prior_entropy")
    output = "text"
    converts = False

    def __init__(self, settings: RecognizerSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.settings, self.alphabet = settings, Alphabet(setup.alphabet)
        self.student = Recognizer(settings, setup.spectrum, self.alphabet.size)
        self.student.encoder.mel_mean.copy_(setup.mel_mean)
        self.student.encoder.mel_deviation.copy_(setup.mel_deviation)
        self.to_teacher = nn.Linear(settings.encoder.bottleneck, setup.content_dim)
        self.augmentation = Augmentation(settings.augmentation, setup.spectrum, setup.mel_mean)
        self.proposal = copy.deepcopy(self.student).requires_grad_(False) if settings.matching else None
        self._prior: Prior | None = None  # loaded on first use, so that a checkpoint opens without it

    @classmethod
    def check(cls, settings: RecognizerSettings, spectrum: Spectrum) -> None:
        if spectrum.convention != "timbrel":
            raise TimbrelError("Bad setting spectrum.convention: a recogniser takes only timbrel. Leave it out.")

    def losses(self, phase: str, batch: Batch, step: Step) -> dict[str, Tensor]:
        augmented = self.augmentation(batch) if self.training else Augmented.unchanged(batch)
        content, mask = self.student.encoder(augmented.log_mel, augmented.mask)
        log_probs = self.student.read(content, mask)
        frames = list(map(self.student.encoder.frame_count, augmented.lengths))
        transcripts = self._transcripts(batch)
        losses = {
            "teacher": self._teacher_loss(content, mask, augmented, batch),
            "ctc": _ctc_loss(log_probs, frames, [[] if one is None else [one] for one in transcripts]),
        }
        matching = self.settings.matching
        if not self.training:
            self._tally_errors(log_probs, batch, step)
        elif matching is not None and step.number >= matching.start_step:
            if step.number == matching.start_step:
                self._replace_proposal()
            losses["matching"] = _ctc_loss(log_probs, frames, self._proposed(batch, transcripts, matching, step))
        return losses

    def loss_count(self, name: str, batch: Batch) -> int:
        if name == "teacher":
            return sum(batch.lengths)
        pairs = zip(batch.lengths, self._transcripts(batch), strict=True)
        return sum(length for length, transcript in pairs if (transcript is None) == (name == "matching"))

    def synthesize(self, batch: Batch) -> Tensor:
        return self.student(batch.mel, batch.mask)

    def after_validation(self, figures: Mapping[str, float]) -> None:
        rule = self.settings.matching.replace if self.settings.matching else "never"
        if rule == "always" or (rule == "better" and figures.get("cer", math.inf) < figures.get("proposal_cer", 0)):
            self._replace_proposal()

    def figures(self, batch: Batch) -> Mapping[str, "Figure"]:
        from util.plots import posteriorgram_figure

        probabilities = self.synthesize(batch)[0].exp().cpu().numpy()
        period = self.student.encoder.clock.period
        return {"posteriorgram": posteriorgram_figure(probabilities, self.alphabet.characters, period)}

    def _transcripts(self, batch: Batch) -> list[Target | None]:
        """Return each item's transcript as a target, or None where it has none that can be learnt."""
        alphabet, frames = self.alphabet, map(self.student.encoder.frame_count, batch.lengths)
        return [
            Target(tuple(alphabet.symbols(text)), 1.0) if text and not alphabet.objection(text, count) else None
            for text, count in zip(batch.texts, frames, strict=True)
        ]

    def _teacher_loss(self, content: Tensor, mask: Tensor, augmented: Augmented, batch: Batch) -> Tensor:
        stride = self.student.encoder.stride
        centres = stride * torch.arange(content.size(1), device=content.device) + (stride - 1) / 2
        places = (centres * augmented.speeds).minimum(batch.mask.sum(dim=1) - 1)
        # The teacher's frames are wide, so only the nearest is taken, and none for padding.
        nearest = align(batch.content_position[..., None], places, mask)[..., 0].round().long()
        rows, frames = mask[..., 0].nonzero().unbind(1)
        guess, wanted = self.to_teacher(content[rows, frames]).float(), batch.content[rows, nearest[rows, frames]]
        return stride * nn.functional.mse_loss(guess, wanted, reduction="sum") / wanted.size(1)

    @torch.no_grad()
    def _proposed(
        self, batch: Batch, transcripts: Sequence[Target | None], matching: MatchingSettings, step: Step
    ) -> list[list[Target]]:
        targets: list[list[Target]] = [[] for _ in transcripts]
        if not (rows := [row for row, transcript in enumerate(transcripts) if transcript is None]):
            return targets
        assert self.proposal is not None and self.settings.prior is not None
        self._prior = self._prior or self.settings.prior.build(self.alphabet, batch.mask.device)
        for row, log_probs in zip(rows, self.proposal(batch.mel[rows], batch.mask[rows]).cpu().numpy(), strict=True):
            own = log_probs[: self.student.encoder.frame_count(batch.lengths[row])]
            targets[row] = found = local_prior(own, matching, self.alphabet, self._prior)
            step.tally("hypotheses", len(found), 1)
            step.tally("prior_entropy", -sum(p * math.log(p) for _, p in found if p), bool(found))
        return targets

    def _tally_errors(self, log_probs: Tensor, batch: Batch, step: Step) -> None:
        for expected, hypothesis in self._hypotheses(log_probs, batch):
            step.tally("wer", *word_errors(expected, hypothesis))
            step.tally("cer", *character_errors(expected, hypothesis))
        if self.proposal is not None and self.settings.matching and step.number > self.settings.matching.start_step:
            for expected, hypothesis in self._hypotheses(self.proposal(batch.mel, batch.mask), batch):
                step.tally("proposal_cer", *character_errors(expected, hypothesis))

    def _hypotheses(self, log_probs: Tensor, batch: Batch) -> list[tuple[str, str]]:
        """Pair each transcript with the greedy hypothesis."""
        frames = map(self.student.encoder.frame_count, batch.lengths)
        return [
            (expected, self.alphabet.hypothesis(greedy(row[:count])))
            for row, count, text in zip(log_probs.detach().cpu().numpy(), frames, batch.texts, strict=True)
            if (expected := self.alphabet.normalised(text or ""))
        ]

    def _replace_proposal(self) -> None:
        assert self.proposal is not None
        self.proposal.load_state_dict(self.student.state_dict())


def _ctc_loss(log_probs: Tensor, frames: Sequence[int], targets: Sequence[Sequence[Target]]) -> Tensor:
    """Sum the weighted CTC losses of each item's targets. One that is too long for its sped-up item counts as zero."""
    if not (pairs := [(row, target) for row, some in enumerate(targets) for target in some]):
        # The zero must depend on the weights, since other processes wait for a gradient of each.
        return masked(log_probs, log_probs.new_zeros(1, dtype=torch.bool)).sum()
    rows = [row for row, _ in pairs]
    # It runs on the CPU, since a GPU has no deterministic kernel for it.
    losses = nn.functional.ctc_loss(
        log_probs.cpu()[rows].transpose(0, 1),
        torch.tensor([symbol for _, target in pairs for symbol in target.symbols]),
        torch.tensor([frames[row] for row in rows]),
        torch.tensor([len(target.symbols) for _, target in pairs]),
        reduction="none",
        zero_infinity=True,
    )
    return (losses * torch.tensor([target.weight for _, target in pairs])).sum().to(log_probs.device)
