"""Speaker encoders and tables, which describe who speaks."""

from typing import Annotated

from pydantic import Field

from model.speaker.easyvc import EasyVCSpeakerSettings
from model.speaker.ecapa import EcapaSettings
from model.speaker.ge2e import GE2ESettings
from model.speaker.table import TableSettings
from model.speaker.xvector import XVectorSettings
from util.config.settings import default_type

SpeakerSettings = Annotated[
    TableSettings | GE2ESettings | XVectorSettings | EcapaSettings | EasyVCSpeakerSettings,
    Field(discriminator="type"),
    default_type("table"),
]
