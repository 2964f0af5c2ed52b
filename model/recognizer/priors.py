"""Language models, which say how likely an ASR hypothesis is as text."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Literal, Protocol, Self

import torch
from pydantic import Field, PositiveInt
from torch import nn

from model.recognizer.alphabet import Alphabet
from util.config.settings import Place, Settings, default_type
from util.errors import TimbrelError
from util.hub import Role, is_folder, pinned_place, read_model_config
from util.pretrained import first_line, load_network
from util.text import read_text

MOST_ORDER = 12
_EDGE = "\n"  # before a sentence and after it
_ROLE = Role("decoder_params.prior", "language model", "Or use a text file of your own as the prior.")


class Prior(Protocol):
    def scores(self, texts: Sequence[str]) -> list[float]:
        """Return the log probability of each text."""

    def last_score(self, beginning: str) -> float | None:
        """Return the log probability of the last character given the others, or None if the model has no such score."""


class NgramSettings(Settings):
    type: Literal["ngram"] = "ngram"
    text: Place  # a file with a sentence on each line
    order: Annotated[PositiveInt, Field(le=MOST_ORDER)] = 5

    def build(self, alphabet: Alphabet, device: torch.device) -> "Ngram":
        lines = [line for line in map(alphabet.normalised, read_text(Path(self.text)).split("\n")) if line]
        if not any(character in alphabet.characters for line in lines for character in line.replace(" ", "")):
            raise TimbrelError(f"{self.text} has no text in the recogniser's alphabet. Give a sentence on each line.")
        return Ngram(lines, self.order, alphabet.size)


class CausalModelSettings(Settings):
    type: Literal["huggingface"] = "huggingface"
    name: str = "distilbert/distilgpt2"  # on the hub, or a folder
    revision: str | None = None

    def build(self, alphabet: Alphabet, device: torch.device) -> "CausalModel":
        return CausalModel(self, device)

    def pinned(self) -> Self:
        return self.model_copy(update=pinned_place(self.name, self.revision, _ROLE))


PriorSettings = Annotated[NgramSettings | CausalModelSettings, Field(discriminator="type"), default_type("ngram")]


class Ngram:
    """A character n-gram model, with Witten-Bell interpolation down to a uniform choice among `outcomes`."""

    def __init__(self, lines: Iterable[str], order: int, outcomes: int) -> None:
        self._order, self._outcomes = order, outcomes
        counts: Counter[str] = Counter()
        for line in lines:
            edged = f"{_EDGE}{line}{_EDGE}"
            for size in range(1, order + 1):
                counts.update(edged[end - size : end] for end in range(max(2, size), len(edged) + 1))
        self._counts = counts
        # For each history, this counts the characters that follow it, and how many different ones there are.
        self._after: dict[str, list[int]] = defaultdict(lambda: [0, 0])
        for gram, count in counts.items():
            after = self._after[gram[:-1]]
            after[0], after[1] = after[0] + count, after[1] + 1

    def scores(self, texts: Sequence[str]) -> list[float]:
        ended = (text + _EDGE for text in texts)
        return [sum(self.last_score(text[:end]) for end in range(1, len(text) + 1)) for text in ended]

    def last_score(self, beginning: str) -> float:
        gram, probability = (_EDGE + beginning)[-self._order :], 1 / self._outcomes
        for size in range(1, len(gram) + 1):
            if (after := self._after.get(gram[-size:-1])) is None:
                break
            probability = (self._counts[gram[-size:]] + after[1] * probability) / sum(after)
        return math.log(probability)


class CausalModel:
    """A causal language model of the transformers library, which scores whole texts only."""

    def __init__(self, settings: CausalModelSettings, device: torch.device) -> None:
        from transformers import AutoModelForCausalLM, AutoTokenizer

        name, revision = settings.name, None if is_folder(settings.name) else settings.revision
        read_model_config(name, revision, _ROLE)  # which refuses one that names code
        self._network = load_network(AutoModelForCausalLM, name, _ROLE.offline_advice, revision=revision).to(device)
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
        except Exception as error:  # from the hub client or the tokenizers
            raise TimbrelError(f"Cannot load the tokenizer of '{name}': {first_line(error)}") from error
        starts = (self._tokenizer.bos_token_id, self._tokenizer.eos_token_id)
        if (start := next((token for token in starts if token is not None), None)) is None:
            raise TimbrelError(f"The tokenizer of '{name}' has no token to begin a text. Choose another model.")
        self._start, self._most = start, getattr(self._network.config, "max_position_embeddings", None)

    @torch.no_grad()
    def scores(self, texts: Sequence[str]) -> list[float]:
        """Score each text without its end token, which such a model expects only after punctuation."""
        tokens = self._tokenizer(list(texts), add_special_tokens=False).input_ids
        rows = [torch.tensor([self._start, *row][: self._most]) for row in tokens]
        # Padding comes last, so it reaches nothing, and its own scores are ignored.
        targets = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1).to(self._network.device)
        with torch.autocast(targets.device.type, enabled=False):
            logits = self._network(targets.clamp_min(0), attention_mask=targets >= 0).logits[:, :-1]
        losses = nn.functional.cross_entropy(logits.mT, targets[:, 1:], ignore_index=-1, reduction="none")
        return (-losses.sum(dim=1)).tolist()

    def last_score(self, beginning: str) -> None:
        return None
