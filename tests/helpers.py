import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from dataset.batching import Example, collate
from dataset.recordings import DEMO_CORPUS
from model import build_model
from model.voice import Statistics
from timbrel.training.config.loading import load_config
from util.audio.core import Audio
from util.audio.features import FrameClock
from util.audio.reader import read_audio
from util.audio.spectrum import Spectrogram

ROOT = Path(__file__).resolve().parents[1]
CONFIGS = ROOT / "tests" / "configs"
SITE = ROOT / "tests" / "site"  # an installed package, whose trainer fails to order
CHILD_ENVIRONMENT = {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, SITE))), "PYTHONDONTWRITEBYTECODE": ""}
TRIAL = "../site/trial"  # its config, in place of a tiny model's name
TINY_MODELS = sorted(
    path.stem
    for path in CONFIGS.glob("*.yaml")
    if path.stem not in ("tiny", "vocoder", "recognizer", "causal_encoder", "separator")
)  # decoders
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_GPU)]
CONTENT_DIM = 12
CONTENT_CLOCK = FrameClock(0.02, 0.0125)


def demo_path(speaker, number):
    return DEMO_CORPUS / speaker / f"demo_{number:03}.opus"


def demo_audio(speaker, number):
    return read_audio(demo_path(speaker, number))


def copy_demo(root, speakers, numbers, transcripts=True):
    """A corpus of these sentences by these of the demo's voices."""
    for speaker in speakers:
        (root / speaker).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            shutil.copy(demo_path(speaker, number), root / speaker)
    if transcripts:
        header, *rows = (DEMO_CORPUS / "transcripts.tsv").read_text(encoding="utf-8").splitlines()
        write_lines(root / "transcripts.tsv", header, *(row for row in rows if any(root.glob(f"*/{row[:8]}.*"))))
    return root


def write_lines(path, *lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def metrics_in(folder):
    return json.loads((folder / "metrics.json").read_text())


def tiny_settings(name, *overrides):
    return load_config(CONFIGS / f"{name}.yaml", overrides).settings


def steady_settings(name, *overrides):
    """Without the dropout that depends on an item's place in its batch, and with every phase on from the start."""
    steadying = [
        f"decoder_params.{part}.{key}=0"
        for part, section in tiny_settings(name).decoder_params.items()
        for key in ("dropout", "start_step")
        if isinstance(section, dict) and key in section and part != "prenet"
    ]
    params = tiny_settings(name).decoder_params
    steadying += [f"decoder_params.{key}=0" for key in ("content_dropout", "content_noise") if key in params]
    return tiny_settings(name, *steadying, *overrides)


def fresh_voice(settings):
    torch.manual_seed(0)
    n_mels = settings.spectrum.n_mels
    statistics = Statistics(
        speakers=("a", "b"),
        pitch_ranges=(None, None),
        content_dim=CONTENT_DIM,
        mel_mean=(-5.0,) * n_mels,
        mel_deviation=(2.0,) * n_mels,
        speaker_vectors=((1.0, 0.0), (0.0, 1.0)) if settings.speaker.takes_references else (),
    )
    return build_model(settings, statistics)


def tone(hz, seconds, rate=16000):
    """A buzz with falling harmonics, which a pitch tracker takes for a vowel."""
    time = np.arange(round(seconds * rate)) / rate
    return Audio(sum(0.1 / k * np.sin(2 * np.pi * k * hz * time) for k in range(1, 9)).astype(np.float32), rate)


def made_up_example(frames, seed, spectrum, content_dim=CONTENT_DIM):
    random = np.random.default_rng(seed)
    hz = 110 + 30 * seed
    wave = tone(hz, frames * spectrum.clock.period, spectrum.sample_rate).samples
    wave = wave + random.normal(0, 0.002, len(wave))
    features = {
        "content": random.normal(size=(frames // 2 + 1, content_dim)),
        "prosody": np.stack([np.full(frames, hz), random.random(frames) < 0.8, random.normal(-3, 1, frames)], axis=1),
        "mel": Spectrogram(spectrum).log_mel(torch.tensor(wave)[None])[0].numpy(),
        "wave": (wave * 32768).astype(np.int16),
    }
    return Example(f"item{seed}", features, seed % 2, 0, frames, seed)


def made_up_batch(settings, lengths, first_seed=0, content_dim=CONTENT_DIM):
    examples = [made_up_example(n, seed, settings.spectrum, content_dim) for seed, n in enumerate(lengths, first_seed)]
    return collate(examples, settings.spectrum, CONTENT_CLOCK)


def with_nan_padding(batch, extra):
    """The same items, padded by `extra` more frames, with NaN in all the padding."""

    def grown(tensor, more):
        return torch.cat([tensor, tensor.new_zeros(len(tensor), more, *tensor.shape[2:])], dim=1)

    def spoilt(tensor, mask):
        return torch.where(mask, grown(tensor, mask.size(1) - tensor.size(1)), torch.nan)

    mask, content_mask = grown(batch.mask, extra), grown(batch.content_mask, extra)
    hop = batch.wave.size(1) // batch.mask.size(1)
    per_frame = ("content_position", "pitch", "voiced", "energy")
    return replace(
        batch,
        mask=mask,
        content_mask=content_mask,
        content=spoilt(batch.content, content_mask),
        mel=spoilt(batch.mel, mask),
        wave=spoilt(batch.wave, mask[..., 0].repeat_interleave(hop, dim=1)),
        **{name: spoilt(getattr(batch, name), mask[..., 0]) for name in per_frame},
    )


def assert_gaussian(samples, mean, deviation, within):
    """Mean, deviation and both tails, to a share `within` of the deviation."""
    found = torch.stack([samples.mean(), samples.std(), *samples.flatten().quantile(torch.tensor([0.025, 0.975]))])
    expected = torch.tensor([mean, deviation, mean - 1.96 * deviation, mean + 1.96 * deviation])
    assert ((found - expected).abs() < within * deviation * torch.tensor([1, 1, 2, 2])).all(), (found, expected)


def python(*arguments, cwd, **environment):
    """A real process, with this checkout importable."""
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **CHILD_ENVIRONMENT, **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )


def load(path):
    return torch.load(path, weights_only=True)


def assert_same_state(found, expected):
    for key in ("model", "ema", "epochs", "iters"):
        torch.testing.assert_close(found[key], expected[key], rtol=0, atol=0)


def logged(run, tag):
    """A scalar of the run's metrics.jsonl, by step."""
    records = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    return {record["step"]: record[tag] for record in records if tag in record}


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def pretend_gpus(monkeypatch, capabilities, least=(7, 5)):
    """Let torch count GPUs of these compute capabilities. It has kernels from `least` on, which run on the CPU."""
    ones = torch.ones

    def ones_anywhere(*sizes, device=None, **options):
        if isinstance(device, torch.device) and device.type == "cuda":
            if capabilities[device.index] < least:
                raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore.")
            device = None
        return ones(*sizes, device=device, **options)

    monkeypatch.setattr(torch, "ones", ones_anywhere)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: False)
