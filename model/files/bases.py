"""Finding and opening a pretrained base: a shipped one, a file, or one on the model hub."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from model.files.tensors import SUFFIX, TensorFile, TensorFormat
from util.errors import TimbrelError, name_choices
from util.files import absolute_path, user_path
from util.hub import Role, hub_file

FORMAT = TensorFormat("timbrel-base", has_digest=True)
_SHIPPED = Path(__file__).resolve().parents[1] / "bases"
_ROLE = Role("base", "pretrained base", "On the hub, it is the file base.safetensors.", main_file=f"base{SUFFIX}")


def shipped_bases() -> dict[str, Path]:
    return {path.stem: path for path in _SHIPPED.glob(f"*{SUFFIX}")}


def is_local(name: str) -> bool:
    return name not in shipped_bases() and user_path(name).exists()


# The name of a shipped base, a hub name, or a path, which is made absolute.
BaseName = Annotated[
    str, Field(min_length=1), AfterValidator(lambda name: absolute_path(name) if is_local(name) else name)
]


def open_base(name: str) -> TensorFile:
    shipped = shipped_bases()
    if name in shipped:
        return FORMAT.read(shipped[name])
    if (path := user_path(name)).is_file() and path.suffix != ".pth":
        return FORMAT.read(path)
    if path.exists():
        raise TimbrelError(
            f"{name} is no base.", f"Make one with: timbrel export {name} --as-base -o FILE", key="export"
        )
    if name.count("/") != 1 or name.endswith(SUFFIX) or name.startswith(("/", ".", "~")):
        raise TimbrelError(
            f"There is no base '{name}'. Give a file, a hub name or a shipped one. {name_choices(name, shipped)}"
        )
    return FORMAT.read(hub_file(name, [_ROLE.main_file], None, _ROLE))
