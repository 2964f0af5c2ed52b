"""Exporting one step of a live voice as an ONNX graph. docs/live.md describes its inputs, outputs and metadata."""

import json
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from model.causal.network import STRIDE
from model.live.voice import LiveVoice, controls_for
from model.voice import Voice
from util.errors import TimbrelError
from util.files import exporting, write_bytes

_FORMAT_VERSION = 1  # other programs read this file, and Timbrel never does


class _Step(nn.Module):
    """A live step with the inputs that the manual lists. A state of zeros stands for the initial state."""

    def __init__(self, voice: Voice) -> None:
        super().__init__()
        self.voice, count = LiveVoice(voice), len(voice.statistics.speakers)
        self.initial = self.voice.initial_state()
        self.embeddings = torch.stack([torch.from_numpy(voice.blended({index: 1.0})).float() for index in range(count)])
        self.ranges = torch.stack([controls_for(0, True, one) for one in voice.statistics.pitch_ranges])

    def blank(self) -> list[Tensor]:
        """Return a state of zeros. Its empty tensors are left out, since not every runtime takes them."""
        return [torch.zeros_like(one) for one in self.initial if one.numel()]

    def forward(
        self, audio: Tensor, noise: Tensor, speaker: Tensor, pitch: Tensor, *state: Tensor
    ) -> tuple[Tensor, ...]:
        has_begun, *rest = state
        given = iter(rest)
        whole = [torch.where(has_begun > 0, next(given), one) if one.numel() else one for one in self.initial]
        own = self.ranges[speaker][0]
        controls = torch.cat([pitch[:1], pitch[1:] * own[1], own[2:]])
        output, whole = self.voice(audio[None], self.embeddings[speaker], controls, noise.reshape(1, 2, -1), whole)
        return output[0], torch.ones_like(has_begun), *(one.clone() for one in whole if one.numel())


def export_onnx(voice: Voice, path: Path, replace: bool = True) -> None:
    if path.suffix != ".onnx":
        raise TimbrelError(f"End the name {path} with .onnx.")
    step = _Step(voice).eval().requires_grad_(False)
    state = [torch.zeros(1), *step.blank()]
    inputs = {"audio": torch.zeros(STRIDE), "noise": torch.zeros(2 * step.voice.hop)}
    inputs |= {"speaker": torch.zeros(1, dtype=torch.long), "pitch": torch.zeros(2)}
    inputs |= {f"state_{number}": one for number, one in enumerate(state)}
    outputs = ["converted", *(f"next_state_{number}" for number in range(len(state)))]
    graph = onnx_graph(step, list(inputs.values()), input_names=list(inputs), output_names=outputs)
    facts = {"format_version": _FORMAT_VERSION, "rate": step.voice.rate, "lag_seconds": step.voice.lag_seconds}
    graph.metadata_props.add(key="timbrel", value=json.dumps({**facts, "speakers": voice.statistics.speakers}))
    with exporting(path):
        write_bytes(path, graph.SerializeToString(), replace=replace)


def onnx_graph(module: nn.Module, inputs: Sequence[Tensor], **options: Any) -> onnx.ModelProto:
    """Export a module for inputs of these shapes. The `options` are those of `torch.onnx.export`."""
    for name in ("torch.onnx", "onnx_ir"):  # they tell of packages and passes that this graph does not need
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(module, tuple(inputs), dynamo=True, verbose=False, **options)
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the user's paths
    return program.model_proto
