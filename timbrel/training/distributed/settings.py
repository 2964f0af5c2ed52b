"""The `distributed` section of a config."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from util.config.settings import Settings
from util.files import absolute_path

FILE_SCHEME = "file://"


def _check_rendezvous(place: str) -> str:
    if place.startswith(FILE_SCHEME) and (path := place.removeprefix(FILE_SCHEME)):
        return FILE_SCHEME + absolute_path(path)
    address = urlsplit(place)
    if address.scheme != "tcp" or not address.hostname or not address.port:
        raise ValueError(f"write tcp://HOST:PORT of the main rank, or file://PATH on a shared disk, not {place!r}.")
    return place


class DistributedSettings(Settings):
    backend: Literal["auto", "gloo", "nccl"] = "auto"
    rendezvous: Annotated[str, AfterValidator(_check_rendezvous)] | None = None
    timeout: float = Field(default=60.0, ge=5)  # seconds without a sign of life, however busy the process is
    sync_batch_norm: bool = False
