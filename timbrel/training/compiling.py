"""The `compile` setting."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import MethodType

import torch
from torch import nn

from decoder.layers.compiling import Compilable
from util.errors import TimbrelError
from util.log import log
from util.pretrained import first_line

_MOST_VARIANTS = 64  # of one class; each width of a U-Net's blocks is another


def check_compiler(device: torch.device) -> None:
    """Before any data is prepared."""
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(2, device=device))
    except Exception as error:  # torch has a class for each thing that can be missing
        needs = "Triton and a C compiler" if device.type == "cuda" else "a C++ compiler, such as g++"
        raise TimbrelError(
            f"compile=true needs {needs}. Install that, or set compile=false. torch says: {first_line(error)}"
        ) from error


class CompiledParts:
    def __init__(self, model: nn.Module, is_on: bool) -> None:
        self._parts = [module for module in model.modules() if is_on and isinstance(module, Compilable)]
        if is_on:
            log.info(
                "Compiling, so the first steps take long." if self._parts else "This model has nothing to compile."
            )

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Only in training steps: validation and conversion would each compile it all again."""
        if not self._parts:
            yield
            return
        for part in self._parts:
            vars(part)["forward"] = MethodType(_compiled(type(part).forward), part)
        try:
            with torch._dynamo.config.patch(recompile_limit=_MOST_VARIANTS):
                yield
        finally:
            for part in self._parts:
                del vars(part)["forward"]


@cache
def _compiled(forward: Callable[..., object]) -> Callable[..., object]:
    return torch.compile(forward, dynamic=True)
