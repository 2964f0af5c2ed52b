"""The former home of `Pitch`, until the studio imports it from `options`."""

from timbrel.conversion.options import Pitch as Pitch
