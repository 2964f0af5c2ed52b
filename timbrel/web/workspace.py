"""The studio's folder: the places in it, names that cannot leave it, and its trash."""

import html
import json
import os
import re
import secrets
import time
from dataclasses import dataclass
from pathlib import Path

from util.errors import Problem, TimbrelError
from util.files import patiently, remove_folder, write_bytes
from util.text import nfc

_NO_NAME = re.compile(r'[\x00-\x1f/\\:*?"<>|\ud800-\udfff]' if os.name == "nt" else r"[\x00-\x1f/\\\ud800-\udfff]")
_LONGEST_NAME = 240  # bytes, which leaves room for an extension
_TOKEN_LENGTH = 64  # a shorter token may have leaked through a cookie, and is replaced
# The page's words for remedies that name a flag, a setting or a command, by `Problem.key`.
_REMEDIES = {
    "speaker": "Choose a speaker.",
    "mode": "Choose “Song” for singing.",
    "pitch": "Change the pitch.",
    "retrieval": "Move “Closer to” to the words.",
    "live": "Make a new voice from the same recordings.",
    "data": "Choose the recordings that it was trained on, or put them back as they were.",
    "single_speaker": "Keep each person's recordings in a folder of their own.",
    "sample_rate": "For more, train a voice on recordings with higher frequencies.",
    "dump_dir": "Make room on the disk.",
    "optimizer.lr": "Train a new voice with a lower optimizer.lr.",
    "retry": "Try again.",
    "download": "Check the internet connection and the room on the disk, and try again.",
    "only": "All are converted. To change only some, press “Who speaks when”.",
    "sources": "Choose recordings of other people as the sources.",
    "other_speakers": "Press “Speakers” beside a recording to keep one person, or tick “All of it is one person”.",
}


class NotFoundError(TimbrelError):
    pass


class ConflictError(TimbrelError):
    pass


def checked_name(name: str) -> str:
    """Return a name for one file or folder in its normal form, or refuse it."""
    if not name.strip() or name.strip().startswith(".") or _NO_NAME.search(name):
        raise TimbrelError(f"{name[:60]!r} cannot be a name. Use one without slashes, and with no dot in front.")
    if len(name.encode()) > _LONGEST_NAME:
        raise TimbrelError(f"The name {name[:60]!r}... is longer than {_LONGEST_NAME} bytes. Shorten it.")
    return nfc(name.strip())


def new_id() -> str:
    """Return a unique id. Ids sort by age."""
    return f"{time.time_ns():016x}{secrets.token_hex(2)}"


def _write_private(path: Path, text: str) -> None:
    path.unlink(missing_ok=True)
    path.touch(0o600)
    path.write_text(text, "utf-8")


@dataclass(frozen=True)
class Workspace:
    """The folder that a studio serves. Its own files are in `.studio`."""

    root: Path  # resolved

    @property
    def own(self) -> Path:
        return self.root / ".studio"

    @property
    def recordings(self) -> Path:
        return self.root / "recordings"

    def place(self, relative: str, within: Path | None = None) -> Path:
        """Resolve a user's path, which need not exist. One that leads out, by `..` or a link, is refused."""
        path = within or self.root
        for part in relative.split("/"):
            checked_name(part)
            is_plain = part.isascii() or (path / part).exists()  # else its accents may be stored decomposed
            path = (
                path / part
                if is_plain
                else next((one for one in path.glob("*") if nfc(one.name) == nfc(part)), path / part)
            )
        if not path.resolve().is_relative_to(self.root):
            raise TimbrelError(f"{relative} leads out of the studio's folder. Copy it in.")
        return path

    def existing(self, relative: str, within: Path | None = None) -> Path:
        if not (path := self.place(relative, within)).exists():
            raise NotFoundError(f"{relative} is not there any more. Reload the page.")
        return path

    def id_of(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def describe(self, problem: Problem) -> str:
        """Word a problem for the page, which has no flags and knows files by their short names."""
        text = f"{problem.cause} {_REMEDIES.get(problem.key, '') if problem.key else problem.remedy}"
        for folder in (*self.own.glob("uploads/*"), *self.own.glob("jobs/*/results"), self.root):
            text = text.replace(f"{folder}{os.sep}", "")
        return text.strip()

    def token(self) -> str:
        """Return the access token. It is kept in a file, so that an open page still works after a restart."""
        self.own.mkdir(0o700, exist_ok=True)
        if not (path := self.own / "token").is_file() or len(path.read_bytes()) < _TOKEN_LENGTH:
            _write_private(path, secrets.token_hex(_TOKEN_LENGTH // 2))
        return path.read_text("ascii").strip()

    def redirect_file(self, address: str) -> Path:
        """Write a page that leads to `address`. Unlike the browser's command line, other users cannot read it."""
        link = html.escape(address)
        page = f'<meta charset="utf-8"><meta http-equiv="refresh" content="0;url={link}"><a href="{link}">Timbrel</a>'
        _write_private(path := self.own / "open.html", f"<!doctype html>{page}")
        return path

    def discard(self, path: Path) -> str:
        """Move a file or folder to the trash, and return the key with which `restore` brings it back."""
        (folder := self.own / "trash" / new_id()).mkdir(parents=True)
        write_bytes(folder / ".from.json", json.dumps(self.id_of(path)).encode())
        try:
            patiently(path.rename, folder / path.name)
        except OSError:
            remove_folder(folder)  # or the trash would list what is still in its place
            raise
        return folder.name

    def trash(self) -> list[dict[str, str]]:
        """List what is in the trash, newest first."""
        notes = sorted((self.own / "trash").glob("*/.from.json"), reverse=True)
        return [{"undo": note.parent.name, "id": json.loads(note.read_bytes())} for note in notes]

    def restore(self, key: str) -> str:
        folder = self.existing(key, self.own / "trash")
        path = self.place(json.loads((folder / ".from.json").read_bytes()))
        if path.exists():
            raise ConflictError(f"There is a new {path.name} in its place. Rename that first.")
        path.parent.mkdir(parents=True, exist_ok=True)
        patiently((folder / path.name).rename, path)
        (folder / ".from.json").unlink()
        folder.rmdir()
        return self.id_of(path)
