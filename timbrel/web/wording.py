"""Messages for the page: the workflows' own, without the flags that a page does not have."""

import os
import re
from pathlib import Path

_CONTROLS = {
    r"add --mode song": "choose “Song”",
    r"Name the target with --speaker": "Choose a speaker",
    r"Move it with --pitch, or train `voice`, whose oscillator sings any note": "Change the pitch",
    r"Train one that can on the same recordings, with configs/live.yaml: .*": "Make one with “Also live” chosen.",
    r", and give the music with --accompaniment": "",
    r"Set dump_dir to a larger disk.*": "Make room on the disk.",
    r"(Go back with -p .*,|Try again) with a lower optimizer.*": "Train anew with a lower optimizer.lr.",
    r"Give the run's folder, or --retrieval 0": "Move “Closer to” to the words",
    r"To resume, give that data.*": "Put its recordings back as they were.",
    r"For more, train `voice` on recordings": "For more, train on recordings",
}
_FOR_A_TERMINAL = re.compile(
    r"(?<![\w-])(--[a-z][\w-]+|-[a-z]\b)|`?timbrel [a-z]+|\bthe (same )?command\b|\w=(true|false)"
)
_OWN_PLACE = re.compile(r"\.studio[/\\](uploads|jobs)[/\\]\w+[/\\](results[/\\])?")


def in_words(message: str, root: Path) -> str:
    message = _OWN_PLACE.sub("", message.replace(f"{root}{os.sep}", ""))
    for flag, control in _CONTROLS.items():
        message = re.sub(flag, control, message)
    cause, *advice = re.split(r"(?<=[.?]) +(?=[A-Z`-])", message.strip())
    cause = re.sub(r"(?<![\w-])--([a-z-]+)(?![\w.-]*\.\w)\b", r"\1", cause)
    return " ".join([cause, *(one for one in advice if not _FOR_A_TERMINAL.search(one))])
