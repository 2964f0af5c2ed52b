"""What a recogniser's run settles before it trains: its alphabet, and the transcripts that it cannot learn."""

import unicodedata

import torch

from dataset.corpus import Corpus
from model.recognizer.alphabet import Alphabet, gathered
from model.recognizer.settings import RecognizerSettings
from timbrel.training.data import Recordings
from timbrel.training.settings import RunSettings
from timbrel.training.start import Start
from timbrel.training.validation import validation_items
from util.errors import TimbrelError
from util.log import log

_NAMED_IN_TERMINAL = 10


def check_sources(settings: RunSettings, recordings: Recordings, start: Start | None) -> None:
    """That there is something to learn from, before any features are extracted."""
    if not isinstance(params := settings.decoder_settings(), RecognizerSettings):
        return
    texts = [one.text for one in recordings.data.recordings if one.text]
    alphabet = Alphabet(_characters(params, texts, start))
    if not settings.losses["teacher"] and not (texts and settings.losses["ctc"]) and params.matching is None:
        raise TimbrelError("The recogniser has nothing to learn from. Add transcripts, or raise losses.teacher.")
    if params.matching is not None and not texts and start is None:
        raise TimbrelError(
            "Prior matching needs a recogniser that can read already, and the data has no transcripts. "
            "Add some, or start from such a recogniser with -p and load_only_params=true."
        )
    if params.prior is not None:
        params.prior.build(alphabet, torch.device("cpu"))


def choose_alphabet(settings: RunSettings, corpus: Corpus, start: Start | None) -> str:
    """Empty for a model that writes no text."""
    if not isinstance(params := settings.decoder_settings(), RecognizerSettings):
        return ""
    return _characters(params, [item.recording.text for item in corpus.items["train"] if item.recording.text], start)


def tell_of_transcripts(settings: RunSettings, corpus: Corpus, characters: str) -> None:
    if not isinstance(params := settings.decoder_settings(), RecognizerSettings):
        return
    alphabet, items, learnt, skipped = Alphabet(characters), corpus.items["train"], 0, 0
    for item in items:
        if not (text := item.recording.text):
            continue
        is_cropped = item.frames > (settings.crop_frames or item.frames)
        frames = -(-item.frames // params.encoder.stride)
        if reason := "its audio is longer than crop_frames" if is_cropped else alphabet.objection(text, frames):
            skipped += 1
            extra = {"file_only": skipped > _NAMED_IN_TERMINAL}
            log.warning(f"Skipping the transcript of {item.recording.name}: {reason}.", extra=extra)
        else:
            learnt += 1
    if skipped > _NAMED_IN_TERMINAL:
        log.warning(f"{skipped} transcripts are skipped in all. The run's log names each.")
    log.info(f"{learnt} of {len(items)} training items have a transcript, in an alphabet of {len(characters)}.")
    is_scored = any(item.recording.text for item in validation_items(corpus, settings.valid_items))
    if params.matching is not None and learnt == len(items):
        log.warning("Prior matching has nothing to do: it is for recordings without a transcript.")
    elif params.matching is not None and params.matching.replace == "better" and not is_scored:
        log.warning("No validation item has a transcript, so the proposal of prior matching will never be replaced.")


def _characters(params: RecognizerSettings, texts: list[str], start: Start | None) -> str:
    """A checkpoint's characters keep their places, which its weights know."""
    known = start.statistics.alphabet if start else ""
    if params.alphabet is None:
        return gathered(texts, known)
    given = {" ", *unicodedata.normalize("NFC", params.alphabet.lower())}
    return known + "".join(sorted(given - set(known)))
