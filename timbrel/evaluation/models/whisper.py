"""Transcribing speech with Whisper, for the word and character error rates."""

from collections.abc import Mapping, Sequence
from statistics import mode

import torch
from torch import Tensor

from timbrel.evaluation.models.hub import open_model
from util.audio.core import RATE, Audio, to_16k
from util.devices import cpu_has_bf16
from util.error_rates import without_case_and_punctuation
from util.errors import TimbrelError, name_choices
from util.pretrained import load_network, quiet_transformers

WINDOW_SECONDS = 30  # the longest audio that Whisper takes
CLIPS_FOR_A_LANGUAGE = 4
_BATCH_SIZE = 8
_MOST_TOKENS = 440  # the decoder's 448 positions must also hold the prompt


class Whisper:
    def __init__(self, name: str, language: str | None, device: torch.device) -> None:
        from transformers import AutoProcessor, WhisperForConditionalGeneration

        self.name, self.revision, config, self._processor = open_model(name, AutoProcessor)
        if (kind := config.get("model_type")) != "whisper":
            raise TimbrelError(f"'{name}' is a {kind} model. Choose a Whisper, as openai/whisper-base is.")
        advice = "Check the name and the connection."
        self._network = load_network(WhisperForConditionalGeneration, self.name, advice).to(device)
        if device.type == "cpu" and cpu_has_bf16():  # transcribing is most of an evaluation's time
            self._network.to(torch.bfloat16)
        generation = self._network.generation_config
        self._is_multilingual = getattr(generation, "is_multilingual", False)
        tokens = generation.lang_to_id if self._is_multilingual else {"<|en|>": 0}
        self._languages = {number: token.strip("<|>") for token, number in tokens.items()}
        if language is not None and language not in self._languages.values():
            choices = name_choices(language, self._languages.values())
            raise TimbrelError(f"'{name}' has no language '{language}'. {choices}")
        self._named_language = language if self._is_multilingual else "en"

    @torch.inference_mode()
    def languages(self, speech: Mapping[str, Sequence[Audio]]) -> dict[str, str]:
        """Detect each speaker's language from real speech, since Whisper would guess wrongly on poor conversions.

        An accent misleads it too, so a speaker gets the commonest language unless all their clips agree on another.
        """
        if self._named_language is not None:
            return dict.fromkeys(speech, self._named_language)
        guesses = {
            speaker: self._network.detect_language(self._features(clips[:CLIPS_FOR_A_LANGUAGE])).tolist()
            for speaker, clips in speech.items()
        }
        commonest = mode(guess for own in guesses.values() for guess in own)
        return {name: self._languages[own[0] if len(set(own)) == 1 else commonest] for name, own in guesses.items()}

    @torch.inference_mode()
    def read(self, clips: Sequence[tuple[Audio, str]]) -> list[str]:
        """Transcribe each (audio, language) pair by greedy decoding, and return the normalised texts."""
        hypotheses = []
        for first in range(0, len(clips), _BATCH_SIZE):
            audio, languages = zip(*clips[first : first + _BATCH_SIZE], strict=True)
            prompt = {"language": list(languages), "task": "transcribe"} if self._is_multilingual else {}
            limits = list(map(_most_tokens, audio, languages))
            with quiet_transformers():
                tokens = self._network.generate(
                    self._features(audio), max_new_tokens=max(limits), num_beams=1, do_sample=False, **prompt
                )
                for row, limit, language in zip(tokens, limits, languages, strict=True):
                    text = self._processor.decode(row[:limit], skip_special_tokens=True)
                    hypotheses.append(self.normalise(text, language))
        return hypotheses

    def normalise(self, text: str, language: str) -> str:
        """Apply Whisper's rules for English spelling and numbers, or else just remove case and punctuation."""
        tokenizer = self._processor.tokenizer
        has_english_rules = language == "en" and tokenizer.english_spelling_normalizer is not None
        return " ".join((tokenizer.normalize if has_english_rules else without_case_and_punctuation)(text).split())

    def _features(self, clips: Sequence[Audio]) -> Tensor:
        inputs = self._processor([to_16k(clip) for clip in clips], sampling_rate=RATE, return_tensors="pt")
        return inputs.input_features.to(self._network.device, self._network.dtype)


def _most_tokens(clip: Audio, language: str) -> int:
    """Bound a hypothesis's length. On noise Whisper can repeat itself endlessly, which would swamp the mean WER."""
    a_second = 14 if language == "en" else 60  # some scripts take several tokens a letter
    return min(round(clip.seconds * a_second) + 10, _MOST_TOKENS)
