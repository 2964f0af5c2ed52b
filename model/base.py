"""Starting a run from a pretrained base, which is a model's weights without its speakers."""

from typing import Any

import torch
from torch import nn

from decoder.base import Trainer
from model.content.causal import CausalContentSettings
from model.settings import ModelSettings
from model.speaker.table import SpeakerTable
from model.stored import StoredModel
from model.voice import build_model
from util.config.tree import differences
from util.errors import name_few

_INPUTS = {"trainer", "spectrum", "content_units", "prosody_inputs", "prosody_bins"}


def misfits(base: StoredModel, settings: ModelSettings) -> list[str]:
    """List the differences that keep a model with these settings from starting from the base."""
    if changes := differences(_inputs(base.settings), _inputs(settings)):
        return changes
    with torch.random.fork_rng(devices=[]):
        wanted = build_model(settings, base.statistics).trainer.state_dict()
    shapes = [{(name, weight.shape) for name, weight in one.items()} for one in (wanted, base.weights)]
    if odd := {name for name, _ in shapes[0] ^ shapes[1]}:
        changes = differences(base.settings.decoder_params, settings.decoder_params, "decoder_params.")
        return changes or [f"the weights {name_few(odd)}"]
    return []


def base_statistics(base: StoredModel) -> dict[str, Any]:
    """Return the statistics that the base's weights depend on, and that a run which starts from it must keep."""
    return {key: getattr(base.statistics, key) for key in ("content_mean", "content_deviation", "units", "alphabet")}


def start_from_base(base: StoredModel, trainer: Trainer) -> None:
    """Load the base's weights. Each speaker's embedding starts near the base's mean, and apart from the others."""
    own, weights = trainer.state_dict(), dict(base.weights)
    for name in speaker_tables(trainer):
        weights[name] = weights[name] + 0.1 * own[name]
    trainer.load_base(weights, base.settings.decoder_settings())


def speaker_tables(trainer: nn.Module) -> list[str]:
    """Name the entries of the state dict that hold a row for each speaker."""
    modules = trainer.named_modules(remove_duplicate=False)
    return [f"{name}.vectors" for name, module in modules if isinstance(module, SpeakerTable)]


def _inputs(settings: ModelSettings) -> dict[str, Any]:
    """Return the settings that decide a model's inputs. A causal encoder counts as the teacher that it imitates."""
    content = settings.content.teacher() if isinstance(settings.content, CausalContentSettings) else None
    content = content or settings.content.model_dump(mode="json")
    ignored = ("name", "float32") if content["type"] == "recognizer" else ("revision", "float32")
    content = {key: value for key, value in content.items() if key not in ignored}
    speaker = settings.speaker.model_dump(mode="json", exclude={"revision"})
    return {**settings.model_dump(mode="json", include=_INPUTS), "content": content, "speaker": speaker}
