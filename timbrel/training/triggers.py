"""When periodic work falls due: every N steps, epochs or minutes."""

import math
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, cast

from pydantic import PlainValidator

from timbrel.training.position import Position

Unit = Literal["step", "epoch", "minute"]
_INTERVAL = re.compile(r"((?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?)\s*(?:(step|epoch|minute)s?)?")


@dataclass(frozen=True)
class Trigger:
    """It keeps no state, so it fires at the same places whether or not the run was resumed."""

    every: float
    unit: Unit

    @classmethod
    def parse(cls, interval: int | str, default_unit: Unit) -> "Trigger":
        match = _INTERVAL.fullmatch(str(interval).strip().lower())
        if match is not None:
            every, unit = float(match[1]), cast(Unit, match[2] or default_unit)
            if 0 < every < math.inf and (every.is_integer() or unit == "minute"):
                return cls(every, unit)
        raise ValueError(f"write a whole number above 0, or '500 steps', '2 epochs' or '10 minutes', not {interval!r}.")

    def fires(self, before: Position, after: Position) -> bool:
        return self._count(after) // self.every > self._count(before) // self.every

    def _count(self, position: Position) -> float:
        return {"step": position.steps, "epoch": position.epochs, "minute": position.seconds / 60}[self.unit]


def _check_interval(interval: Any) -> Any:
    Trigger.parse(interval, "step")
    return int(interval) if isinstance(interval, float) else interval  # 1e3


Interval = Annotated[int | str, PlainValidator(_check_interval)]
