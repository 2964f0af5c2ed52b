"""A folder of recordings as preparation will judge it, and what would make the voice better."""

import io
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from dataset.cache.folders import cache_root
from dataset.corpora import list_corpora
from dataset.layouts.folders import audio_files
from dataset.prepare.checks import check_recordings
from dataset.recordings import printable
from timbrel.conversion.analysis.sources import Source
from timbrel.web.workspace import Workspace
from util.audio.core import active_power
from util.audio.reader import read_audio

_RATE = 48000  # of the recipes
_ENOUGH_SECONDS, _LEAST_SECONDS, _PLAYED_SECONDS = 120, 8, 300
_NOISY_DB, _NOISE_SECONDS, _MOST_HEARD = 30, 60, 20
_ADVICE = {
    "clipping": "Some recordings are clipped. Turn the microphone down, or step back from it.",
    "narrow bandwidth": "Some recordings lack the high frequencies, and so will the voice. Prefer originals to copies.",
}
_one_at_a_time = threading.Lock()


def describe_recordings(workspace: Workspace, folder: Path) -> dict[str, Any]:
    """Return the usable minutes of a folder, advice on it, and the verdict on each file."""
    with _one_at_a_time:
        found = list_corpora([folder], True).recordings if any(audio_files(folder)) else []
        verdicts = check_recordings(found, cache_root(workspace.root / "dump"))
    used = [one for one in verdicts if one.segments()]
    minutes = sum(segment.seconds for one in used for segment in one.segments()) / 60
    warnings = {kind for one in used for kind in one.warnings(_RATE)}
    advice = [text for kind, text in _ADVICE.items() if kind in warnings]
    ratios = [_speech_to_noise(one.recording.path, one.audio_hash) for one in used[:: len(used) // _MOST_HEARD + 1]]
    if ratios and (ratio := float(np.median(ratios))) < _NOISY_DB:
        advice.insert(
            0, f"Less noise would help: it is only {ratio:.0f} dB below the speech, and the voice will learn it."
        )
    if 60 * minutes < _LEAST_SECONDS:
        advice.insert(0, "This is too little for a good voice: aim for ten seconds or more.")
    elif 60 * minutes < _ENOUGH_SECONDS:
        advice.append("This is enough to start. Two minutes would sound more like the person.")
    files = [
        {
            "file": printable(one.recording.path.relative_to(folder).as_posix()),
            "verdict": one.word,
            "seconds": sum(segment.seconds for segment in one.segments()),
            "remarks": [one.rejection.reason]
            if one.rejection
            else [f"{kind}: {detail}" for kind, detail in one.warnings(_RATE).items()],
        }
        for one in verdicts
        if one.recording.path.is_relative_to(folder)
    ]
    return {"name": folder.name, "minutes": minutes, "advice": advice, "files": files}


def playable(path: Path) -> bytes:
    """Encode the opening of a recording as WAV, since a browser plays few of the formats that Timbrel reads."""
    audio = read_audio(path, (0, _PLAYED_SECONDS))
    soundfile.write(encoded := io.BytesIO(), audio.samples.clip(-1, 1), audio.rate, "PCM_16", format="WAV")
    return encoded.getvalue()


@lru_cache(maxsize=4096)
def _speech_to_noise(path: Path, _contents: str) -> float:
    """Estimate a recording's signal-to-noise ratio in dB, taking its quietest frames for the noise."""
    power = Source.of_file(path, (0, _NOISE_SECONDS)).power + 1e-12
    return float(10 * np.log10(active_power(power) / np.percentile(power, 5)))
