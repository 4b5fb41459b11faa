"""The types of a job's settings, which check and convert what a user gives."""

import os
from collections.abc import Callable
from itertools import starmap
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    WithJsonSchema,
    WrapValidator,
)

from unsupervised_core.types import Encoder
from unsupervised_core.urls import CREDENTIALS, CREDENTIALS_REMEDY

DISTILLED = "distilled:"  # may stand before the model that `features` names


class InMemory(str):
    """The name of an input that is a data frame or an array, which carries that `data`."""

    data: Any = None


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _check_location(location: str) -> str:
    if "\0" in location:
        raise ValueError("It holds a null character")
    try:
        Path(location).expanduser()
    except RuntimeError:
        raise ValueError("No user has that name. Put ./ in front of a name with ~") from None
    if "://" in location and not location.startswith("postgres"):
        urlsplit(location)
    return location


def is_data(value: Any) -> bool:
    """Whether it is a table or a matrix. A single column is a list of names."""
    dims = getattr(value, "ndim", None)
    return dims > 1 if isinstance(dims, int) else hasattr(type(value), "columns")


def _named_inputs(value: Any, as_locations: Callable[[Any], tuple[str, ...]]) -> tuple[str, ...]:
    given = [value] if is_data(value) else one_or_many(value)
    if not isinstance(given, list | tuple):
        return as_locations(given)

    def named(position: int, it: Any) -> str:
        if not is_data(it):
            return it if isinstance(it, InMemory) else as_locations([it])[0]
        name = InMemory(f"<{type(it).__name__}{f' {position}' if given[1:] else ''}>")
        name.data = it
        return name

    return tuple(starmap(named, enumerate(given, 1))) or as_locations(given)


def one_or_many(value: Any) -> Any:
    if getattr(value, "ndim", 1) != 1 or is_data(value):
        raise ValueError("It should be a name or a list of names")
    return [value] if isinstance(value, str | os.PathLike) else value


def encoder_name(value: str | Encoder) -> str:
    return value if isinstance(value, str) else f"<{type(value).__qualname__} object>"


def _refusing(pattern: str) -> dict[str, Any]:
    """JSON Schema, by which a Prefect server refuses to store a deployment with a secret."""
    text = {"type": "string", "pattern": pattern}
    forms = [text, {"type": "array", "contains": text}]
    return {"not": {"description": f"This is a secret. {CREDENTIALS_REMEDY}", "anyOf": forms}}


NO_CREDENTIALS, NO_URL = _refusing(CREDENTIALS), _refusing("://")
Location = Annotated[
    str, BeforeValidator(_path_as_text), Field(min_length=1), AfterValidator(_check_location)
]
Inputs = Annotated[
    tuple[Location, ...], Field(min_length=1), WrapValidator(_named_inputs, list[str] | str)
]
OptionalPath = Annotated[str | None, BeforeValidator(_path_as_text)]
ColumnNames = Annotated[tuple[str, ...], BeforeValidator(one_or_many, list[str] | str)]
Share = Annotated[float, Field(ge=0, le=1)]
EncoderChoice = Annotated[
    str | Encoder,
    BeforeValidator(_path_as_text),
    PlainSerializer(encoder_name, when_used="json"),
    WithJsonSchema({"type": "string"}),
]
