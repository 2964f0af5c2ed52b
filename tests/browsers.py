"""Starting the system's own browsers."""

import shutil

import pytest

BROWSERS = {"chromium": ("chromium", "chromium-browser", "google-chrome"), "firefox": ("firefox-esr", "firefox")}


def launch(playwright, name, environment=None):
    """The browser allows the microphone, and plays without a click."""
    program = next(filter(None, map(shutil.which, BROWSERS[name])), None) or pytest.skip(f"needs {name} on PATH")
    options = {"executable_path": program, "env": environment}
    if name == "chromium":
        flags = ["--use-fake-ui-for-media-stream", "--autoplay-policy=no-user-gesture-required"]
        return playwright.chromium.launch(**options, args=flags, ignore_default_args=["--mute-audio"])
    preferences = {"media.navigator.permission.disabled": True, "media.autoplay.default": 0}
    preferences["browser.download.alwaysOpenPanel"] = False  # which would take the keyboard
    return playwright.firefox.launch(**options, channel="moz-firefox", firefox_user_prefs=preferences)
