"""Typed settings: the base class of every config section, and its error messages."""

from functools import cache
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from munch import unmunchify
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from util.config.parsing import shortened
from util.errors import TimbrelError, name_choices
from util.files import absolute_path

_MOST_PROBLEMS = 20
S = TypeVar("S", bound="Settings")

Fraction = Annotated[float, Field(ge=0, lt=1)]
Sizes = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]


def _absolute(path: str) -> str:
    if not path:
        raise ValueError("the path is empty. Name one, or leave the setting out.")
    if "\0" in path:
        raise ValueError("the path has a null character. Put text with backslashes in single quotes.")
    return absolute_path(path)


Place = Annotated[str, AfterValidator(_absolute)]  # a path, made to mean the same from any folder


def default_type(name: str) -> BeforeValidator:
    """Give this `type` to a section that names none, in a union that `type` tells apart."""
    return BeforeValidator(lambda given: {"type": name, **given} if isinstance(given, dict) else given)


class Settings(BaseModel):
    """A config section. Unknown keys are refused, with the nearest known one."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key, value in given.items():
            if key not in cls.model_fields:
                raise _key_error(key, f"unknown key. {name_choices(shortened(str(key)), cls.model_fields)}")
            if problem := _misreading(value, _kinds_taken(cls, key)):
                raise _key_error(key, problem)
        return given


def _misreading(value: Any, taken: frozenset[Any]) -> str | None:
    """Describe a value that pydantic would misread, such as `ngpu: yes` as 1 or `revision: 12e56` as a float."""
    if taken & {Any, object}:
        return None
    is_table = isinstance(value, dict) and dict in taken
    for one in value.values() if is_table else value if isinstance(value, list | tuple) else [value]:
        if isinstance(one, bool) and bool not in taken:
            return "this setting does not take true or false." + (" Put text in quotes." if str in taken else "")
        if isinstance(one, float) and str in taken and not taken & {int, float}:
            return f"this setting takes text, but it reads as the number {one}. Put it in quotes."
    return None


@cache
def _kinds_taken(cls: type[Settings], key: str) -> frozenset[Any]:
    return frozenset(_kinds_in(cls.model_fields[key].annotation))


def _kinds_in(annotation: Any) -> set[Any]:
    """Return every type that `annotation` mentions. A bare `dict` or `list` holds anything."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return {type(part) for part in parts}
    if origin is Annotated:
        return _kinds_in(parts[0])
    if not parts:
        return {Any if annotation in (dict, list, tuple) else annotation}
    return {origin}.union(*map(_kinds_in, parts))


def _key_error(key: object, problem: str) -> PydanticCustomError:
    name = shortened(str(key)).encode(errors="backslashreplace").decode()  # pydantic takes only valid Unicode
    return PydanticCustomError("bad_key", "{problem}", {"key": name, "problem": problem})


def parse_settings(cls: type[S], given: Any, section: str = "") -> S:
    """Validate `given`, which stands at the dotted path `section` of a config."""
    given = unmunchify(given)  # settings go into checkpoints, which may hold plain containers only
    try:
        return cls.model_validate(given)
    except ValidationError as error:
        lines = [_describe(problem, given, section) for problem in error.errors()]
        if len(lines) > _MOST_PROBLEMS:
            lines[_MOST_PROBLEMS:] = [f"{len(lines) - _MOST_PROBLEMS} more."]
        raise TimbrelError("Bad setting " + "\n  and ".join(lines)) from error


def _describe(problem: ErrorDetails, given: Any, section: str) -> str:
    path = [section] if section else []
    for key in problem["loc"]:
        # pydantic puts the chosen member of a union into the location; keep the user's own keys only.
        if isinstance(given, list) and isinstance(key, int):
            given = dict(enumerate(given))
        if isinstance(given, dict) and key in given:
            given = given[key]
            path.append(str(key))
    context = problem.get("ctx", {})
    message = problem["msg"].removeprefix("Value error, ")
    found = shortened(repr(problem["input"]))
    match problem["type"]:
        case "bad_key":
            path.append(context["key"])
        case "missing":
            path.append(str(problem["loc"][-1]))
            message = "it is required. Add it to the config."
        case "union_tag_invalid":
            path.append("type")
            message = f"'{context['tag']}' is unknown. Choose from: {context['expected_tags']}."
        case "union_tag_not_found":
            message = "it needs a `type`."
        case "model_type" | "model_attributes_type" | "dict_type":
            message = f"this is a section of `key: value` settings, but it is {found}."
        case "string_type" if problem["input"] is None:
            message = "it needs text, but it is empty. A lone ~ is empty too: write ~/ for your home folder."
        case "value_error":
            pass
        case _:
            message = f"{message[0].lower()}{message[1:]}, but it is {found}."
    return f"{'.'.join(path)}: {message}" if path else f"in the config: {message}"
