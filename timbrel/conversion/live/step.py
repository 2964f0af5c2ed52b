"""Running a live voice's step in onnxruntime, which spares the third of its time that Python would take."""

import hashlib
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from google.protobuf.message import DecodeError
from platformdirs import user_cache_path
from torch import Tensor, nn

from model.causal.network import STRIDE
from model.live.voice import LiveVoice
from model.registry import TRAINERS
from model.voice import Voice
from timbrel.conversion.live.fourier import FourierAsProducts
from timbrel.conversion.live.onnx import onnx_graph
from util.files import write_bytes
from util.log import log

_ROOT = Path(__file__).parents[3]
_DECIDING = {"trainer", "decoder_params", "spectrum", "prosody_inputs"}  # the settings that shape a graph
_KEPT_GRAPHS = 8  # each upgrade leaves one behind
_LARGEST_INTEGER = 63  # sums of larger ones overflow on processors without VNNI
_exporting = threading.Lock()  # the exporter changes torch's global state


class LiveStep:
    """Runs `LiveVoice` on the CPU with arrays in place of tensors. Streams and threads may share one."""

    def __init__(self, voice: Voice) -> None:
        self.voice, live = voice, LiveVoice(voice)
        self.rate, self.hop, self.lag_seconds = live.rate, live.hop, live.lag_seconds
        self.initial_state = [one.cpu().numpy() for one in live.initial_state()]
        flat = _Flat(live)
        weights = flat.weights()
        if voice.settings.trainer in TRAINERS.built_in:
            graph = _cached_graph(flat, _architecture(voice, live, weights))
        else:  # another package's code may change, and its constants may belong to the voice
            with _exporting:
                graph = _graph_without_weights(flat)
        if voice.settings.live_content is not None:  # such an encoder serves no file, which a stream should equal
            _quantise(graph, {name: one for name, one in weights.items() if name.startswith("voice.encoder.layers.")})
        names = [one.name for one in graph.graph.initializer if one.name in weights]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a step is too small to share out
        options.log_severity_level = 3  # errors only
        arrays = [weights[name].detach().cpu().contiguous().numpy() for name in names]
        self._weights = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, arrays))  # the session may point to them
        options.add_external_initializers(names, self._weights)
        self._session = onnxruntime.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])
        self._inputs = [one.name for one in self._session.get_inputs()]

    def __call__(
        self, wave: np.ndarray, speaker: np.ndarray, controls: np.ndarray, noise: np.ndarray, state: list[np.ndarray]
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        given = dict(zip(self._inputs, [wave, speaker, controls, noise, *state], strict=True))
        output, *state = self._session.run(None, given)
        return output, state


class _Flat(nn.Module):
    """A live voice that takes and returns each part of its state on its own, as an ONNX graph must."""

    def __init__(self, voice: LiveVoice) -> None:
        super().__init__()
        self.voice = voice

    def forward(self, wave: Tensor, speaker: Tensor, controls: Tensor, noise: Tensor, *state: Tensor) -> list[Tensor]:
        with FourierAsProducts():
            output, after = self.voice(wave, speaker, controls, noise, list(state))
        return [output, *after]

    def weights(self) -> dict[str, Tensor]:
        return dict([*self.named_parameters(), *self.named_buffers()])

    def example_inputs(self) -> Sequence[Tensor]:
        shapes = (1, STRIDE), (1, self.voice.speaker_dim), (5,), (1, 2, self.voice.hop)
        # Copies, since the exporter would take a tensor that is given twice for one input.
        return [*map(torch.zeros, shapes), *(one.clone() for one in self.voice.initial_state())]


def _quantise(model: onnx.ModelProto, weights: Mapping[str, Tensor]) -> None:
    """Multiply by these linear layers' weights as integers, since a step spends most of its time in reading them."""
    graph, constant = model.graph, onnx.numpy_helper.from_array
    transposed = {one.output[0]: one for one in graph.node if one.op_type == "Transpose" and one.input[0] in weights}
    for node in [one for one in graph.node if one.op_type == "MatMul" and one.input[1] in transposed]:
        transpose = transposed[name := node.input[1]]
        weight = weights[transpose.input[0]].detach().cpu().numpy().T
        scale = np.abs(weight).max(axis=0).clip(1e-12) / _LARGEST_INTEGER
        graph.initializer.extend(
            [constant(np.rint(weight / scale).astype(np.int8), name), constant(scale, f"{name}_scale")]
        )
        graph.node.remove(transpose)
        graph.initializer.remove(next(one for one in graph.initializer if one.name == transpose.input[0]))
        node.op_type, node.domain = "DynamicQuantizeMatMul", "com.microsoft"
        node.input.append(f"{name}_scale")
    model.opset_import.add(domain="com.microsoft", version=1)
    del graph.value_info[:]  # it still gives those weights as floats


def _architecture(voice: Voice, live: LiveVoice, weights: Mapping[str, Tensor]) -> str:
    """Return a digest of all that decides the graph: the settings, the shapes and the code, but no weight's value."""
    settings = [live.encoder.sizes, voice.settings.model_dump(include=_DECIDING)]
    shapes = [one.shape for one in (*weights.values(), *live.initial_state())]
    digest = hashlib.sha256(repr([settings, shapes, torch.__version__, onnxruntime.__version__]).encode())
    for package in ("timbrel/conversion/live", "model", "decoder", "util"):
        for path in sorted((_ROOT / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:32]


def _cached_graph(step: _Flat, architecture: str) -> onnx.ModelProto:
    """Read the graph from the disk cache, or export it. It holds no weights, so similar voices share it."""
    path = user_cache_path("timbrel", appauthor=False) / f"live-{architecture}.onnx"
    with _exporting:
        with suppress(OSError, DecodeError):
            if (graph := onnx.load_model_from_string(path.read_bytes())).opset_import:  # an empty file parses too
                return graph
        log.info("Preparing this kind of voice for live use. That takes some seconds, and is done once.")
        graph = _graph_without_weights(step)
        with suppress(OSError):  # without a cache, it only starts more slowly
            path.parent.mkdir(parents=True, exist_ok=True)
            write_bytes(path, graph.SerializeToString())
            for old in sorted(path.parent.glob("live-*.onnx"), key=os.path.getmtime)[:-_KEPT_GRAPHS]:
                old.unlink()
        return graph


@torch.inference_mode(False)
def _graph_without_weights(step: _Flat) -> onnx.ModelProto:
    step = deepcopy(step).cpu().eval().requires_grad_(False)
    # The optimiser would fold weights into constants. onnxruntime optimises the graph as it loads it.
    graph = onnx_graph(step, step.example_inputs(), optimize=False)
    weights = step.weights()
    for weight in (one for one in graph.graph.initializer if one.name in weights):
        onnx.external_data_helper.set_external_data(weight, "weights")
        weight.ClearField("raw_data")
    return graph
