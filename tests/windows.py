"""Windows' rule for files, on Linux: one that is open or memory-mapped cannot be renamed, replaced or deleted."""

import errno
import os
from types import SimpleNamespace

import psutil

from util import files


def held_files():
    process = psutil.Process()
    return [one.path for one in (*process.open_files(), *process.memory_maps())]


def follow_windows_rule(monkeypatch):
    """Return a list, which gains each path that is refused because this process holds it."""
    refused = []

    def guarded(call):
        def checked(*paths, **options):
            for path in paths[:2]:
                if options.get("dir_fd") is not None:
                    path = os.path.join(os.readlink(f"/proc/self/fd/{options['dir_fd']}"), path)
                path = os.path.realpath(os.fsdecode(path))
                # filelock deletes a lock that it holds, but not on Windows.
                if not path.endswith(".lock") and any(f"{one}/".startswith(f"{path}/") for one in held_files()):
                    refused.append(path)
                    raise PermissionError(errno.EACCES, "Another process is using the file", path)
            return call(*paths, **options)

        return checked

    for name in ("replace", "rename", "unlink", "remove"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="win32"))
    return refused
