"""Small vocoders with random weights, saved in their makers' layouts."""

import json
import re
import zlib

import numpy as np
import torch
import yaml

from model.vocoder.published.reading import read_architecture

_UPSAMPLING = {
    "resblock": "1",
    "upsample_rates": [8, 8, 4],
    "upsample_kernel_sizes": [16, 16, 8],
    "upsample_initial_channel": 32,
    "resblock_kernel_sizes": [3, 7],
    "resblock_dilation_sizes": [[1, 3, 5], [1, 3, 5]],
    "num_mels": 80,
    "n_fft": 1024,
    "hop_size": 256,
    "win_size": 1024,
    "sampling_rate": 22050,
    "fmin": 0,
}
_SNAKE = {"activation": "snakebeta", "snake_logscale": True, "use_tanh_at_final": False, "use_bias_at_final": False}


def _vocos(padding):
    frames = {"n_fft": 1024, "hop_length": 256, "padding": padding}
    parts = {
        "feature_extractor": (
            "feature_extractors.MelSpectrogramFeatures",
            {"sample_rate": 24000, "n_mels": 100, **frames},
        ),
        "backbone": (
            "models.VocosBackbone",
            {"input_channels": 100, "dim": 16, "intermediate_dim": 24, "num_layers": 2},
        ),
        "head": ("heads.ISTFTHead", {"dim": 16, **frames}),
    }
    return {part: {"class_path": f"vocos.{name}", "init_args": given} for part, (name, given) in parts.items()}


CONFIGS = {
    "hifigan": {**_UPSAMPLING, "fmax": 8000},
    "hifigan_v3": {**_UPSAMPLING, "fmax": 8000, "resblock": "2"},
    "bigvgan": {**_UPSAMPLING, "fmax": None, **_SNAKE},
    "vocos": _vocos("center"),
    "vocos_same": _vocos("same"),
}
_BIGVGAN_NAMES = {
    r"^(ups\.\d+)\.": r"\1.0.",
    r"\.(alpha|beta)$": r".act.\1",
    r"\.up_filter$": ".upsample.filter",
    r"\.down_filter$": ".downsample.lowpass.filter",
}


def save_published(folder, kind):
    """Returns the file of weights."""
    folder.mkdir(parents=True, exist_ok=True)
    is_vocos = kind.startswith("vocos")
    config = folder / ("config.yaml" if is_vocos else "config.json")
    config.write_text((yaml.safe_dump if is_vocos else json.dumps)(CONFIGS[kind]))
    weights = {}
    for name, like in read_architecture(config, kind).build().state_dict().items():
        random = np.random.default_rng(zlib.crc32(name.encode()))
        weight = torch.tensor(random.normal(0, like[0].numel() ** -0.5 if like.ndim > 1 else 0.3, like.shape)).float()
        for ours, theirs in _BIGVGAN_NAMES.items() if kind == "bigvgan" else ():
            name = re.sub(ours, theirs, name)
        if is_vocos:
            weights[f"{'head' if name.startswith('out.') else 'backbone'}.{name}"] = weight
        elif name.endswith(".weight"):
            weights |= {
                f"{name}_v": weight,
                f"{name}_g": torch.tensor(random.uniform(0.3, 0.6, (len(like), 1, 1))).float(),
            }
        else:
            weights[name] = weight
    path = folder / ("pytorch_model.bin" if is_vocos else "bigvgan_generator.pt" if kind == "bigvgan" else "g_00000010")
    torch.save(weights if is_vocos else {"generator": weights}, path)
    return path


def sweep(rate):
    time = np.arange(5000) / rate
    noise = np.random.default_rng(0).normal(0, 0.01, len(time))
    return torch.tensor(0.3 * np.sin(2 * np.pi * (100 + 9000 * time) * time) + noise).float()


def summary(values):
    """Six numbers that any change of the values would move."""
    values = np.asarray(values, np.float64).flatten()
    return np.random.default_rng(0).normal(size=(6, len(values))) @ values / np.linalg.norm(values)
