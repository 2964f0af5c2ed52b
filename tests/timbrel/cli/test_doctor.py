"""`timbrel doctor` in real processes, with a hub of our own and stand-ins for broken packages."""

import os
import re
import socket
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from threading import Event, Thread

import pytest
import torch

from model.content.huggingface import HuggingFaceSettings
from tests.helpers import ROOT, python
from timbrel.doctor.imports import broken_torch_explained
from timbrel.evaluation.settings import EvaluationModelSettings
from util.devices import cpu_has_bf16

pytestmark = pytest.mark.slow

ENCODER, RECOGNISER = HuggingFaceSettings().name, EvaluationModelSettings().asr
COMMIT = "a" * 40
DOCTOR = "import sys; from timbrel.cli import main; sys.exit(main(['doctor', *sys.argv[1:]]))"
HUB_SECTION = """
from timbrel.doctor import report as downloads
downloads._SECONDS_TO_ANSWER = {seconds}
print(*downloads.hub_lines(), sep="\\n")
"""
TRAIN = "import sys; from timbrel.cli import main; sys.exit(main(['train', '-c', 'vits']))"
MISMATCH = "raise OSError('libtorchaudio.so: undefined symbol')"


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.asked.append(self.path)
        if self.server.status is None:
            self.server.closing.wait()
            return
        self.send_response(self.server.status)
        for name, value in self.server.headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked, server.closing = [], Event()
        server.status, server.headers = 200, {"X-Repo-Commit": COMMIT, "ETag": '"1"', "Content-Length": "2"}
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def run(tmp_path, hub):
    """run(program, *words, broken={package: its source}, **environment), with nothing of the user's in reach."""

    def run(program, *words, broken=None, **environment):
        for package, source in (broken or {}).items():
            (tmp_path / "site" / package).mkdir(parents=True)
            (tmp_path / "site" / package / "__init__.py").write_text(source)
        own = {
            "PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), str(ROOT)]),
            "HOME": str(tmp_path),
            "HF_HOME": str(tmp_path / "hf"),
            "HF_HUB_CACHE": str(tmp_path / "models"),
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            **dict.fromkeys(["HF_TOKEN", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "CUDA_VISIBLE_DEVICES"], ""),
            **dict.fromkeys(["no_proxy", "NO_PROXY"], "127.0.0.1"),
        }
        return python("-c", program, *words, cwd=tmp_path, **{**own, **environment})

    return run


def put(path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(size))


def put_model(cache, name, *files):
    folder = cache / f"models--{name.replace('/', '--')}"
    (folder / "refs").mkdir(parents=True)
    (folder / "refs" / "main").write_text(COMMIT)
    for file in files:
        put(folder / "snapshots" / COMMIT / file, 1_000_000)


def test_a_sound_installation_is_described(run, hub, tmp_path):
    put(tmp_path / "my dump" / "timbrel" / "mel" / "a.npy", 250_000)
    put(tmp_path / "my dump" / "another_tools.npy", 700_000)
    put_model(tmp_path / "models", ENCODER, "config.json", "model.safetensors")
    put_model(tmp_path / "models", RECOGNISER, "config.json")  # a download that was cut short

    done = run(DOCTOR, "--dump_dir", "~/my dump")
    assert (done.returncode, done.stderr) == (0, "")
    for package in ("torch", "torchaudio", "transformers"):
        assert re.search(rf"{package} +{re.escape(version(package))}", done.stdout)
    for expected in (
        f"torch {torch.__version__} is built for",
        "CUDA_VISIBLE_DEVICES is ''",
        f"fp16_run=true, a run uses the CPU in 1 process(es), {'mixed bfloat16' if cpu_has_bf16() else 'float32'}",
        f"answers, and offers {ENCODER}",
        f"{ENCODER} (content encoder): cached",
        f"{RECOGNISER} (speech recogniser): not cached",
        f"Features: 0.2 MB in {tmp_path / 'my dump' / 'timbrel'}",
        "Hub models: 3.0 MB",
    ):
        assert expected in done.stdout
    assert hub.asked == [f"/{ENCODER}/resolve/main/config.json"] and "uninstall" not in done.stdout


@pytest.mark.parametrize(
    ("package", "source", "reason"),
    [
        ("torchaudio", MISMATCH, "OSError: libtorchaudio.so: undefined symbol"),
        ("torch", "import os; os._exit(139)", "it crashed Python, with status 139"),
    ],
    ids=["torchaudio raises", "torch crashes"],
)
def test_a_broken_torch_or_torchaudio_is_reported_with_its_cure(run, package, source, reason):
    done = run(DOCTOR, broken={package: source})
    assert done.returncode == 2 and re.fullmatch(rf"error: Cannot import {package}\b.*\n", done.stderr)
    assert f"{package} does not import: {reason}\n" in done.stdout
    assert f"{sys.executable} -m pip install torch torchaudio" in done.stdout
    assert f"offers {ENCODER}" in done.stdout and "The check failed" not in done.stdout
    assert ("cpu: " in done.stdout) == (package != "torch")


def test_a_check_that_fails_hides_no_other(run):
    done = run(DOCTOR, broken={"pydantic": "raise ImportError('half installed')"})
    assert done.returncode == 2 and "under Precision" in done.stderr and "Traceback" not in done.stderr
    assert "ImportError: half installed" in done.stdout and f"offers {ENCODER}" in done.stdout


def test_offline_mode_asks_nothing(run, hub):
    said = run(HUB_SECTION.format(seconds=60), HF_HUB_OFFLINE="1").stdout
    assert "offline mode is on" in said and "content.type=cepstral" in said and not hub.asked


@pytest.mark.parametrize(
    ("status", "seconds", "message"),
    [(403, 60, "with status 403"), (200, 60, "not as a model hub does"), (None, 0.3, "cannot be reached .*Timeout")],
    ids=["refusal", "login page", "silence"],
)
def test_a_hub_that_does_not_serve_is_asked_once_and_explained(run, hub, status, seconds, message):
    hub.status, hub.headers = status, {}
    assert re.search(message, run(HUB_SECTION.format(seconds=seconds)).stdout) and len(hub.asked) <= 1


def test_an_absent_mirror_is_named_without_its_password(run):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{not_listening.getsockname()[1]}"
        said = run(HUB_SECTION.format(seconds=5), HF_ENDPOINT=f"http://me:sesame@{place}").stdout
    assert f"http://{place} cannot be reached" in said and "sesame" not in said


@pytest.mark.parametrize("package", ["torch", "torchaudio"])
def test_another_command_can_point_to_the_doctor(run, package):
    done = run(TRAIN, broken={package: MISMATCH})
    assert done.returncode == 2
    assert re.fullmatch(rf"error: {package} is installed but .*undefined symbol.*`timbrel doctor`.*\n", done.stderr)


def test_an_error_in_using_torch_is_not_blamed_on_the_installation():
    with pytest.raises(RuntimeError), broken_torch_explained():
        torch.nn.Linear(2, 2)(torch.zeros(3))
