"""Typed settings: the base class of every config section, and its error messages."""

import os
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from util.errors import TimbrelError, name_choices

Fraction = Annotated[float, Field(ge=0, lt=1)]
Sizes = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]


def _absolute(path: str) -> str:
    if not path:
        raise ValueError("the path is empty. Name one, or leave the setting out.")
    return os.path.abspath(os.path.expanduser(path))


Place = Annotated[str, AfterValidator(_absolute)]  # a path, made to mean the same from any folder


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
                raise _key_error(key, f"unknown key. {name_choices(str(key), cls.model_fields)}")
            # pydantic would read `ngpu: yes` as 1.
            if isinstance(value, bool) and cls.model_fields[key].annotation is not bool:
                raise _key_error(key, "this setting does not take true or false.")
        return given


def _key_error(key: object, problem: str) -> PydanticCustomError:
    return PydanticCustomError("bad_key", "{problem}", {"key": str(key), "problem": problem})


S = TypeVar("S", bound=Settings)


def parse_settings(cls: type[S], given: Any, section: str = "") -> S:
    """Validate `given`, which stands at the dotted path `section` of a config."""
    try:
        return cls.model_validate(given)
    except ValidationError as error:
        lines = [_describe(problem, given, section) for problem in error.errors()]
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
            message = f"this is a section of `key: value` settings, but it is {problem['input']!r}."
        case "value_error":
            pass
        case _:
            message = f"{message[0].lower()}{message[1:]}, but it is {problem['input']!r}."
    return f"{'.'.join(path)}: {message}" if path else f"in the config: {message}"
