"""Kaldi's data folders: wav.scp, with utt2spk, segments and text where they exist."""

import re
from pathlib import Path

from dataset.layouts.entries import read_span
from dataset.layouts.manifest import locate, name_from
from dataset.layouts.tables import read_keyed_lines
from dataset.recordings import Listing, Recording, name_with_span, printable
from util.audio.reader import Span
from util.errors import TimbrelError
from util.log import log

SCRIPT_NAME = "wav.scp"
# What most recipes write for FLAC files. It changes no sample, so the file can be read in its place.
_PLAIN_FLAC = re.compile(r"flac(?: +-[cds]+)+ +([^\s|;&$`'\"<>]+) *\|")
_ARCHIVE = re.compile(r".*\.ark:\d+")


def list_kaldi(folder: Path) -> Listing:
    """List the utterances of a Kaldi data folder. Those that need a command to be run are left out."""
    sources, texts = read_keyed_lines(folder / SCRIPT_NAME), read_keyed_lines(folder / "text")
    speakers, listing = read_keyed_lines(folder / "utt2spk"), Listing()
    if not sources:
        raise TimbrelError(f"{folder / SCRIPT_NAME} is empty. Write a line for each recording: its id, then its path.")
    for utterance, (source, span) in _utterances(folder / "segments", sources).items():
        if speakers and not speakers.get(utterance):
            raise TimbrelError(f"{folder / 'utt2spk'} gives no speaker for '{utterance}'. Add a line for it.")
        if plain := _PLAIN_FLAC.fullmatch(source):
            source = plain[1]
        obstacle = _obstacle(source)
        path = folder / SCRIPT_NAME if obstacle else locate(source, folder)
        name = utterance if obstacle else name_with_span(name_from(folder, path), span)
        speaker = printable(speakers.get(utterance) or folder.resolve().name)
        recording = Recording(
            path, name, speaker, texts.get(utterance) or None, span=span, id=utterance, is_speaker_guessed=not speakers
        )
        if obstacle:
            listing.left_out.append((recording, obstacle))
        else:
            listing.recordings.append(recording)
    return listing


def _obstacle(source: str) -> str | None:
    if source.endswith("|"):
        return "wav.scp gives a command, and Timbrel runs none; write its output to a file and list that"
    if _ARCHIVE.fullmatch(source) or not source:
        return "wav.scp gives no audio file; write it to one and list that"
    return None


def _utterances(segments: Path, sources: dict[str, str]) -> dict[str, tuple[str, Span]]:
    if not segments.is_file():
        return {utterance: (source, None) for utterance, source in sources.items()}
    utterances, channels = {}, set[tuple[str, str]]()
    for utterance, rest in read_keyed_lines(segments).items():
        place = f"{segments}, at '{utterance}'"
        if len(cells := rest.split()) not in (3, 4):
            raise TimbrelError(
                f"{place}: write the utterance, the recording, its start and its end, and at most a channel."
            )
        if cells[0] not in sources:
            raise TimbrelError(f"{place}: wav.scp has no recording '{cells[0]}'. Add it, or remove the segment.")
        utterances[utterance] = sources[cells[0]], read_span(cells[1], cells[2], place)
        channels.update((cells[0], channel) for channel in cells[3:])
    if len(channels) > len({source for source, _ in channels}):
        log.warning(
            f"{segments} takes several channels of one recording, and Timbrel mixes a file's channels. "
            "If each has its own speaker, write them to separate files."
        )
    if not utterances:
        raise TimbrelError(f"{segments} is empty. Remove it to use the recordings whole.")
    return utterances
