"""The parts of a model that the `compile` setting compiles."""

from torch import nn


class Compilable(nn.Module):
    """A module that takes only tensors, and whose code does not depend on their sizes.

    It is compiled once for all batch sizes and lengths, and layers of the same class share the result. It may hold a
    `MaskedConv` without groups, but no other convolution, whose gradient the compiler would tie to one length.
    """
