"""Holding stored weights against the network that they are for."""

from collections.abc import Mapping

from torch import Tensor, nn

from util.errors import name_few

Shapes = Mapping[str, tuple[int, ...]]


def shapes_of(network: nn.Module) -> Shapes:
    return {name: tuple(weight.shape) for name, weight in network.state_dict().items()}


def check_shapes(weights: Mapping[str, Tensor], shapes: Shapes) -> None:
    """Raises ValueError with the first difference."""
    if missing := shapes.keys() - weights.keys():
        raise ValueError(f"they lack {name_few(missing)}.")
    if extra := weights.keys() - shapes.keys():
        raise ValueError(f"it has no place for {name_few(extra)}.")
    for name, shape in shapes.items():
        if weights[name].shape != shape:
            raise ValueError(f"{name} has the shape {tuple(weights[name].shape)}, not {shape}.")
