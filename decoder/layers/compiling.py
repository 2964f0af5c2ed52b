"""The parts of a model that the `compile` setting compiles."""

from torch import nn


class Compilable(nn.Module):
    """A part that takes only tensors, and whose code does not depend on their sizes.

    It is compiled once for all batch sizes and lengths, and its like layers share the result. It may hold a
    `MaskedConv` without groups, but no other convolution: the compiler ties the gradient of one to a single length.
    """
