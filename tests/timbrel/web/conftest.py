import re
import shutil
import signal

import httpx
import pytest

from tests.processes import Running, free_port, wait_until

TINY = ["content.type=cepstral", "perturbation.copies=0", "batch_size=2", "crop_frames=40", "valid_items=1"]
TINY += ["valid_previews=1", "decoder_params={width: 16, layers: 1, filter_channels: 16}", "base=null", "ngpu=0"]
TINY += ["judges={asr: none, naturalness: none}"]


class Studio:
    """A real server, and a client that has its token."""

    def __init__(self, folder):
        self.folder, self.port, self._servers = folder / "my studio", free_port(), []
        self.start()

    def start(self, *words):
        command = ["-m", "timbrel", "studio", self.folder, "--port", self.port, "--no-browser", *words]
        self._servers.append(server := Running(command, self.folder.parent, {}))
        server.wait_for("?token=")
        self.address, self.token = re.search(r"http://\S+\?token=(\S+)", server.output).group(0, 1)
        self.origin = f"http://127.0.0.1:{self.port}"
        headers = {"Authorization": f"Bearer {self.token}"}
        self.api = httpx.Client(base_url=f"{self.origin}/api/v1", headers=headers, timeout=240, trust_env=False)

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
def studio(tmp_path_factory):
    started = Studio(tmp_path_factory.mktemp("studio"))
    yield started
    started.close()
