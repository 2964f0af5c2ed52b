"""Speaker encoders: who speaks."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from model.speaker.easyvc import EasyVCSpeakerSettings
from model.speaker.table import TableSettings


def _table_by_default(given: Any) -> Any:
    return {"type": "table", **given} if isinstance(given, dict) else given


SpeakerSettings = Annotated[
    TableSettings | EasyVCSpeakerSettings, Field(discriminator="type"), BeforeValidator(_table_by_default)
]
