"""Published corpora. They are recognised by the names around each file, so that any of their folders can be given."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from dataset.layouts.tables import read_keyed_lines
from dataset.layouts.transcripts import read_optional, read_words
from dataset.recordings import SPLIT_NAMES, Split
from util.errors import TimbrelError
from util.log import log

_VCC_LANGUAGES = {"E": "Eng", "F": "Fin", "G": "Ger", "M": "Man"}


@dataclass(frozen=True)
class PublishedFile:
    """The speaker, transcript and split that a published corpus gives one of its audio files."""

    corpus: str
    speaker: str
    text: str | None
    left_out: str | None = None  # why the file is not used
    split: Split | None = None
    is_speaker_guessed: bool = False


class PublishedLayouts:
    """Recognises the files of one listing, and reads each table of transcripts only once."""

    def __init__(self) -> None:
        self._texts, self._has_bars = cache(_read_texts), cache(_has_bars)

    def recognise(self, path: Path) -> PublishedFile | None:
        """Return what is known of the file at this absolute path, or None if it is of no published corpus."""
        layouts = (self._vctk, self._libri, self._arctic, self._vcc2020, self._ljspeech)
        return next(filter(None, (layout(path) for layout in layouts)), None) if len(path.parts) > 3 else None

    def _vctk(self, path: Path) -> PublishedFile | None:
        """Recognise wav48_silence_trimmed/p225/p225_001_mic1.flac or wav48/p225/p225_001.wav, beside txt/."""
        found = re.fullmatch(r"((p\d{3}|s5)_\d{3})(_mic[12])?", path.stem)
        if not found or found[2] != path.parent.name:
            return None
        is_spare = found[3] == "_mic2" and path.with_stem(f"{found[1]}_mic1").is_file()
        text = read_words(path.parents[2] / "txt" / found[2] / f"{found[1]}.txt")
        left_out = "it is the second microphone, and mic1 is used" if is_spare else None
        return PublishedFile("VCTK", found[2], text, left_out)

    def _libri(self, path: Path) -> PublishedFile | None:
        """Recognise LibriSpeech's 19/198/19-198-0000.flac, or LibriTTS's 19/198/19_198_000000_000000.wav."""
        found = re.fullmatch(r"(\d+)([-_])(\d+)\2\d+(_\d+)?", path.stem)
        if not found or (found[1], found[3]) != path.parts[-3:-1]:
            return None
        part = re.match(r"(train|dev|test)[-_](clean|other)", path.parts[-4], re.IGNORECASE)
        split = SPLIT_NAMES[part[1].lower()] if part else None
        if found[2] == "_":
            return PublishedFile("LibriTTS", found[1], read_words(path.with_suffix(".normalized.txt")), split=split)
        texts = self._texts(path.with_name(f"{found[1]}-{found[3]}.trans.txt"))
        return PublishedFile("LibriSpeech", found[1], texts.get(path.stem), split=split)

    def _arctic(self, path: Path) -> PublishedFile | None:
        """Recognise cmu_us_bdl_arctic/wav/arctic_a0001.wav."""
        home = path.parents[1]
        if not (found := re.fullmatch(r"cmu_us_(\w+)_arctic", home.name)):
            return None
        is_spare = path.parent.name != "wav" and (home / "wav" / path.name).is_file()
        quoted = self._texts(home / "etc" / "txt.done.data").get(path.stem, "")
        text = quoted.removeprefix('"').removesuffix('"') or None
        return PublishedFile("CMU ARCTIC", found[1], text, "the one in wav/ is used" if is_spare else None)

    def _vcc2020(self, path: Path) -> PublishedFile | None:
        """Recognise source/SEF1/E10001.wav, with transcripts as published or as ESPnet gathers them in prompts/."""
        found = re.fullmatch(r"([EFGM])(\d{5})", path.stem)
        if not found or not re.fullmatch(r"[ST][EFGM][FM]\d", path.parent.name):
            return None
        language, published = _VCC_LANGUAGES[found[1]], "vcc2020_database_transcriptions/transcriptions"
        lists = (
            f"{published}_training/vcc2020_database_training_{language}_transcriptions.txt",
            f"{published}_evaluation/vcc2020_database_evaluation_transcriptions.txt",
            f"prompts/{language}_transcriptions.txt",
        )
        tables = (self._texts(home / name) for home in path.parents[1:3] for name in lists)
        text = next((one[found[2]] for one in tables if found[2] in one), None)
        return PublishedFile("VCC2020", path.parent.name, text)

    def _ljspeech(self, path: Path) -> PublishedFile | None:
        """Recognise wavs/LJ001-0001.wav beside a metadata.csv of name|text|text, as many home-made corpora have."""
        home = path.parents[1]
        if path.parent.name != "wavs" or not self._has_bars(home / "metadata.csv"):
            return None
        return PublishedFile("LJSpeech", home.name, None, is_speaker_guessed=True)  # its table is read as any other


def _read_texts(path: Path) -> dict[str, str]:
    try:
        return {name: " ".join(words.split()) for name, words in read_keyed_lines(path).items() if words}
    except TimbrelError as error:
        log.warning(f"Ignoring a transcript. {error}")
        return {}


def _has_bars(path: Path) -> bool:
    return "|" in read_optional(path)
