"""Whisper reads speech, to tell whether its words have survived."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from timbrel.evaluation.judges.hearing import RATE, heard, open_model
from util.audio import Audio
from util.errors import TimbrelError, name_choices
from util.pretrained import load_network, quiet_transformers

WINDOW_SECONDS = 30  # it hears no more at once
_BATCH_SIZE = 8
# Far above any speech. On noise Whisper can repeat itself without end, and one such file would swamp the rest.
_TOKENS_A_SECOND, _SPARE_TOKENS, _MOST_TOKENS = 14, 10, 440


class Whisper:
    def __init__(self, name: str, language: str | None, device: torch.device) -> None:
        from transformers import AutoProcessor, WhisperForConditionalGeneration

        self.name, self.revision, config, self._processor = open_model(name, AutoProcessor)
        if config.model_type != "whisper":
            raise TimbrelError(f"'{name}' is a {config.model_type} model. Choose a Whisper, as openai/whisper-base is.")
        advice = "Check the name and the connection."
        self._network = load_network(WhisperForConditionalGeneration, self.name, advice).to(device)
        generation = self._network.generation_config
        self._is_multilingual = getattr(generation, "is_multilingual", False)
        tokens = generation.lang_to_id if self._is_multilingual else {"<|en|>": 0}
        self._languages = {number: token.strip("<|>") for token, number in tokens.items()}
        if language is not None and language not in self._languages.values():
            choices = name_choices(language, self._languages.values())
            raise TimbrelError(f"'{name}' has no language '{language}'. {choices}")
        self.language = language if self._is_multilingual else "en"

    @torch.inference_mode()
    def settle_language(self, sources: Sequence[Audio]) -> None:
        """Unless one was named, take the language of most sources. Left to guess each time, it would err on noise."""
        if self.language is None:
            guesses = self._network.detect_language(self._features(sources[:_BATCH_SIZE])).tolist()
            self.language = self._languages[Counter(guesses).most_common(1)[0][0]]

    @torch.inference_mode()
    def read(self, clips: Sequence[Audio]) -> list[str]:
        """Greedy readings, normalised."""
        prompt = {"language": self.language, "task": "transcribe"} if self._is_multilingual else {}
        readings = []
        for first in range(0, len(clips), _BATCH_SIZE):
            batch = clips[first : first + _BATCH_SIZE]
            limits = [min(round(clip.seconds * _TOKENS_A_SECOND) + _SPARE_TOKENS, _MOST_TOKENS) for clip in batch]
            with quiet_transformers():
                tokens = self._network.generate(
                    self._features(batch), max_new_tokens=max(limits), num_beams=1, do_sample=False, **prompt
                )
                for row, limit in zip(tokens, limits, strict=True):
                    readings.append(self.normalise(self._processor.decode(row[:limit], skip_special_tokens=True)))
        return readings

    def normalise(self, text: str) -> str:
        """Whisper's own rules: for English, of spelling, numbers and contractions too; else of case and punctuation."""
        tokenizer = self._processor.tokenizer
        has_english_rules = self.language == "en" and tokenizer.english_spelling_normalizer is not None
        return " ".join((tokenizer.normalize if has_english_rules else tokenizer.basic_normalize)(text).split())

    def _features(self, clips: Sequence[Audio]) -> Tensor:
        inputs = self._processor([heard(clip) for clip in clips], sampling_rate=RATE, return_tensors="pt")
        return inputs.input_features.to(self._network.device)
