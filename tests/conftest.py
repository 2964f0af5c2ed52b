import multiprocessing
import os
import signal
import sys

import pytest
import torch
from hypothesis import settings

import timbrel
from tests.browsers import launch
from tests.helpers import CONFIGS, ROOT, copy_demo
from tests.processes import Running
from timbrel.conversion.speakers.diarizer import Diarizer
from timbrel.evaluation.models import EvaluationModels
from timbrel.evaluation.settings import EvaluationModelSettings
from util.process import isolation

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

if "PYTEST_XDIST_WORKER" in os.environ:  # the other cores are other tests', and OpenMP spins while it waits for them
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    for item in items:
        if {"spawn", "script", "whisper", "ge2e", "diarizer", "fitted"}.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def warm_isolation():
    """Evaluating and comparing start a process for each system. Here those fork from one that has done the imports."""
    with pytest.MonkeyPatch.context() as patch:
        if sys.platform == "linux":
            context = multiprocessing.get_context("forkserver")
            context.set_forkserver_preload(["tests.one_thread", "timbrel.comparison.run", "torch._dynamo"])
            patch.setattr(isolation, "_CONTEXT", context)
        yield


@pytest.fixture(scope="session")
def small_corpus(tmp_path_factory):
    """Six sentences by two of the demo's voices."""
    return copy_demo(tmp_path_factory.mktemp("corpus"), ["john", "ljspeech"], range(1, 7))


@pytest.fixture(scope="session")
def whisper():
    """The smallest Whisper that can transcribe."""
    return loaded_model("asr", asr="openai/whisper-tiny")


@pytest.fixture(scope="session")
def ge2e():
    return loaded_model("speaker")


@pytest.fixture(scope="session")
def diarizer():
    found = Diarizer("ge2e", torch.device("cpu"))
    return found if found.is_available else pytest.skip("needs GE2E and the segmentation model")


def loaded_model(role, **changes):
    models = EvaluationModels.load(EvaluationModelSettings(**changes), torch.device("cpu"), only=[role])
    return getattr(models, role) or pytest.skip(models.missing[role])


@pytest.fixture(scope="session")
def dump_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("dump")


@pytest.fixture(scope="session")
def train_into(small_corpus, dump_dir):
    def run(log_dir, model, *overrides, data=small_corpus, **options):
        overrides = [f"dump_dir={dump_dir}", *overrides]
        return timbrel.train(CONFIGS / f"{model}.yaml", data=data, log_dir=log_dir, overrides=overrides, **options)

    return run


@pytest.fixture
def train(train_into, tmp_path):
    """train(model, *overrides, **options) trains a tiny model on the small corpus and gives the run's folder."""
    return lambda *arguments, **options: train_into(tmp_path / "exp", *arguments, **options)


@pytest.fixture(scope="session")
def finished_runs(train_into, tmp_path_factory):
    """Shared, so tests must leave them as they are."""
    log_dir = tmp_path_factory.mktemp("runs")
    return {model: train_into(log_dir, model, "valid_previews=1") for model in ("fastspeech2", "vits")}


@pytest.fixture(scope="session")
def encoder_run(train_into, tmp_path_factory):
    """A tiny causal encoder. Shared too."""
    return train_into(tmp_path_factory.mktemp("runs"), "causal_encoder")


@pytest.fixture(scope="session")
def live_run(small_corpus, dump_dir, tmp_path_factory):
    """The shipped live recipe, with its encoder and base, after a few steps on two voices. Shared too."""
    overrides = [f"dump_dir={dump_dir}", "single_speaker=false", "max_steps=12", "batch_size=4", "ngpu=0"]
    overrides += ["perturbation.copies=0", "valid_previews=0", "scheduler.warmup_steps=4"]
    return timbrel.train("live", data=small_corpus, log_dir=tmp_path_factory.mktemp("runs"), overrides=overrides)


@pytest.fixture(scope="session")
def vocoder_run(train_into, tmp_path_factory):
    """Shared too."""
    return train_into(tmp_path_factory.mktemp("runs"), "vocoder", "valid_previews=1", "best_by=naturalness")


@pytest.fixture
def spawn(tmp_path):
    """spawn(*words, **environment) starts Python with these arguments. Whatever is left is killed after the test."""
    started = []

    def start(*words, **environment):
        started.append(Running(words, tmp_path, environment))
        return started[-1]

    yield start
    for running in started:
        running.signal_all(signal.SIGKILL)
        running.finish()


@pytest.fixture
def script(small_corpus, dump_dir):
    """script(model, *words) gives the arguments with which Python does what `train` does."""
    return lambda model, *words: [
        *(ROOT / "train.py", "-c", CONFIGS / f"{model}.yaml", "--data", small_corpus, f"dump_dir={dump_dir}"),
        *words,
    ]


@pytest.fixture(scope="module")
def playwright():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="module")
def browser(playwright):
    with launch(playwright, "chromium") as launched:
        yield launched
