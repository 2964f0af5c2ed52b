import re
import shutil
import signal
from contextlib import closing

import httpx
import psutil
import pytest

from tests.browsers import BROWSERS, launch
from tests.helpers import demo_audio
from tests.processes import Running, free_port, wait_until
from tests.sound_server import SoundServer

TINY = ["content.type=cepstral", "perturbation.copies=0", "batch_size=2", "crop_frames=40", "valid_items=1"]
TINY += ["valid_previews=1", "decoder_params={width: 16, layers: 1, filter_channels: 16}", "base=null", "ngpu=0"]
TINY += ["judges={asr: none, naturalness: none}"]


class Studio:
    """A real server, and a client that has its token."""

    def __init__(self, folder, *words, **environment):
        self.folder, self.port, self._servers, self._environment = folder / "my studio", free_port(), [], environment
        self.start(*words)

    def start(self, *words):
        command = ["-m", "timbrel", "studio", self.folder, "--port", self.port, "--no-browser", *words]
        self._servers.append(server := Running(command, self.folder.parent, self._environment))
        server.wait_for("?token=")
        self.address, self.token = re.search(r"http://\S+\?token=(\S+)", server.output).group(0, 1)
        self.origin = f"http://127.0.0.1:{self.port}"
        headers = {"Authorization": f"Bearer {self.token}"}
        self.api = httpx.Client(base_url=f"{self.origin}/api/v1", headers=headers, timeout=240, trust_env=False)

    @property
    def server(self):
        return psutil.Process(self._servers[-1].process.pid)

    def kill(self):
        """The server alone."""
        self._servers[-1].process.kill()
        self._servers[-1].process.wait()

    def finished(self, job):
        return wait_until(
            lambda: (found := self.api.get(f"jobs/{job}").json())["state"] not in ("queued", "running") and found
        )

    def add(self, run, place):
        return shutil.copytree(run, self.folder / place)

    def close(self):
        for server in self._servers:
            server.signal_all(signal.SIGKILL)
            server.finish()
            assert "Traceback" not in server.output, server.output


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """Its microphone hears a sentence, again and again."""
    with SoundServer(tmp_path_factory.mktemp("pa")) as server:
        server.say(demo_audio("cori", 1), 1200)
        yield server


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request, playwright, sound):
    with launch(playwright, request.param, sound.environment) as launched:
        yield launched


@pytest.fixture(scope="module")
def studio(browser, tmp_path_factory):
    """Each browser has its own."""
    with closing(Studio(tmp_path_factory.mktemp("studio"))) as started:
        yield started


@pytest.fixture
def page(browser, studio):
    """Every test also fails on a script's error, an alert, or a request to any other place."""
    context = browser.new_context(viewport={"width": 1180, "height": 760})
    context.set_default_timeout(120_000)
    page, problems = context.new_page(), []
    page.origins = [studio.origin, "blob:", "data:"]
    # Firefox also reports the style that a screenshot adds, and a socket whose server is killed.
    page.on("pageerror", lambda error: re.search("sha256-YjaKGikl|ws://", error.message) or problems.append(error))
    page.on("dialog", lambda dialog: (dialog.type == "alert" and problems.append(dialog.message), dialog.accept()))
    page.on("console", lambda message: re.search("Content.Security", message.text) and problems.append(message.text))
    context.on("request", lambda request: request.url.startswith(tuple(page.origins)) or problems.append(request.url))
    page.goto(studio.address)
    yield page
    context.close()
    assert problems == []
