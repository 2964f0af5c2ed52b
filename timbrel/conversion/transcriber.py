"""Transcribing recordings with a trained recogniser."""

from pathlib import Path

import numpy as np
import torch

from dataset.extractors import MelExtractor, extract
from model.recognizer.priors import MOST_ORDER, CausalModelSettings, NgramSettings, PriorSettings
from model.recognizer.search import Symbols, beam_search, greedy
from model.recognizer.trainer import RecognizerTrainer
from model.stored import StoredModel
from timbrel.conversion.analysis.sources import Source
from util.errors import TimbrelError
from util.files import user_path

_CHARACTER_BONUS = 2.0  # in nats. It offsets the prior's cost of a character, or short hypotheses would win.


class Transcriber:
    """Reads speech with the recogniser of a run.

    The search is greedy without a `beam`. `prior` names a text file, a language model or "none", and None takes the
    run's own.
    """

    def __init__(
        self, place: Path, device: torch.device, beam: int | None, prior: str | None, prior_weight: float
    ) -> None:
        voice = StoredModel.of_checkpoint(place).voice()
        if not isinstance(trainer := voice.trainer, RecognizerTrainer):
            raise TimbrelError(f"{place} is no recogniser. Give a run of configs/recognizer.yaml.")
        if not trainer.alphabet.characters.strip():
            raise TimbrelError(f"{place} was trained without transcripts, so it cannot write. Train it with some.")
        self._network, self._alphabet, self._device = trainer.student.to(device), trainer.alphabet, device
        self._mel, self._beam, self._weight = MelExtractor(voice.settings.spectrum), beam, prior_weight
        settings = trainer.settings.prior if prior is None else _prior_named(prior)
        try:
            self._prior = settings.build(self._alphabet, device) if beam and settings else None
        except TimbrelError as error:
            raise TimbrelError(f"{error} --prior takes a text file, a language model, or none.") from error

    @torch.inference_mode()
    def read(self, path: Path) -> str:
        """Transcribe a recording. A long one is cut into chunks at its pauses."""
        hypotheses = []
        for audio in Source.of_file(path).segments():
            log_mel = torch.from_numpy(extract(audio, {"mel": self._mel})["mel"])[None].to(self._device)
            log_probs = self._network(log_mel, torch.ones_like(log_mel[..., :1], dtype=torch.bool))[0].cpu().numpy()
            hypotheses.append(self._alphabet.hypothesis(self._best(log_probs)))
        return " ".join(filter(None, hypotheses))

    def _best(self, log_probs: np.ndarray) -> Symbols:
        if self._beam is None:
            return greedy(log_probs)
        prior, spell = self._prior, self._alphabet.spell

        def bonus(prefix: Symbols) -> float:
            score = None if prior is None else prior.last_score(spell(prefix[-MOST_ORDER:]))
            return 0.0 if score is None else self._weight * (score + _CHARACTER_BONUS)

        found = beam_search(log_probs, self._beam, bonus)
        if prior is None or not found:
            return found[0].symbols if found else ()
        texts = [spell(one.symbols) for one in found]
        gains = np.array(prior.scores(texts)) + _CHARACTER_BONUS * np.array(list(map(len, texts)))
        return found[int(np.argmax(np.array([one.log_probability for one in found]) + self._weight * gains))].symbols


def _prior_named(name: str) -> PriorSettings | None:
    if name == "none":
        return None
    is_text = (path := user_path(name)).is_file() or path.suffix == ".txt"
    return NgramSettings(text=name) if is_text else CausalModelSettings(name=name)
