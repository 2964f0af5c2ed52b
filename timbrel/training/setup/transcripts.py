"""What a recogniser's run settles before it trains: its alphabet, and the transcripts that it cannot learn."""

import unicodedata

import torch

from dataset.corpus import Corpus
from model.recognizer.alphabet import Alphabet, gathered
from model.recognizer.settings import RecognizerSettings
from model.voice import Statistics
from timbrel.training.checkpoints.resume import ResumePoint
from timbrel.training.config.settings import RunSettings
from timbrel.training.data.prepare import Recordings
from timbrel.training.validation.items import validation_items
from util.errors import TimbrelError, name_few
from util.log import log

_NAMED_IN_TERMINAL = 10


def check_sources(
    settings: RunSettings, params: RecognizerSettings, recordings: Recordings, start: ResumePoint | None
) -> None:
    """Check that there is something to learn from, before any features are extracted."""
    texts = [one.text for one in recordings.data.recordings if one.text]
    _check_learns(settings, params, bool(texts), start)
    if params.prior is not None:
        params.prior.build(Alphabet(_characters(params, texts, start)), torch.device("cpu"))


def with_alphabet(
    statistics: Statistics, settings: RunSettings, params: RecognizerSettings, corpus: Corpus, start: ResumePoint | None
) -> Statistics:
    """Settle the alphabet, and warn of the transcripts that cannot be learnt with it."""
    if not (start and start.resumes) and not statistics.alphabet:  # a base brings its own
        texts = [item.recording.text for item in corpus.items["train"] if item.recording.text]
        statistics = statistics.model_copy(update={"alphabet": _characters(params, texts, start)})
    characters = statistics.alphabet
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
    if sliced := {item.whole[0].name for item in items if item.whole[0].text and not item.recording.text}:
        log.warning(f"Skipping the transcripts of {name_few(sliced)}: they were cut into slices. Split them yourself.")
    _check_learns(settings, params, bool(learnt), start)
    log.info(f"{learnt} of {len(items)} training items have a transcript, in an alphabet of {len(characters)}.")
    is_scored = any(item.recording.text for item in validation_items(corpus, settings.valid_items))
    if params.matching is not None and learnt == len(items):
        log.warning("Prior matching has nothing to do: it is for recordings without a transcript.")
    elif params.matching is not None and params.matching.replace == "better" and not is_scored:
        log.warning("No validation item has a transcript, so the proposal of prior matching will never be replaced.")
    return statistics


def _check_learns(
    settings: RunSettings, params: RecognizerSettings, has_texts: bool, start: ResumePoint | None
) -> None:
    learns_to_read = has_texts and settings.losses["ctc"]
    if not (settings.losses["teacher"] or learns_to_read or params.matching):
        raise TimbrelError("The recogniser has nothing to learn from. Add usable transcripts, or raise losses.teacher.")
    if params.matching and not learns_to_read and start is None:
        raise TimbrelError(
            "Prior matching needs a recogniser that can read already.",
            "Give it usable transcripts and a losses.ctc, or start from such a recogniser with -p and "
            "load_only_params=true.",
            key="pretrained_model",
        )


def _characters(params: RecognizerSettings, texts: list[str], start: ResumePoint | None) -> str:
    """Return the alphabet's characters. Those of a checkpoint keep their places, since its weights depend on them."""
    known = start.statistics.alphabet if start else ""
    if params.alphabet is None:
        return gathered(texts, known)
    given = {" ", *unicodedata.normalize("NFC", params.alphabet.lower())}
    return known + "".join(sorted(given - set(known)))
