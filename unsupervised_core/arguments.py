"""Check the arguments of a public function against its annotations."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import wraps
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

from unsupervised_core.errors import InputError
from unsupervised_core.notebook import NotebookBars, is_in_notebook

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_DESCRIPTIONS: dict[Any, str] = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    os.PathLike: "a path",
    Callable: "a function",
    NoneType: "None",
}


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Raise an `InputError` for an argument of the wrong type. NumPy's scalars count as Python's.

    An annotation that is imported only for type checking is left to the function. In a notebook,
    a `progress` that is not given is drawn as bars.
    """
    signature = inspect.signature(function)

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        bound = signature.bind(*args, **kwargs)
        for name, given in bound.arguments.items():
            # A cell of one of our tables, such as an id, is an Arrow scalar.
            value = bound.arguments[name] = given.as_py() if hasattr(given, "as_py") else given
            kind = signature.parameters[name].annotation
            with suppress(NameError):
                kind = eval(kind, function.__globals__) if isinstance(kind, str) else kind
                if kind not in (inspect.Parameter.empty, Any) and not _has_type(value, kind):
                    raise InputError(
                        f"`{name}` of {function.__name__}() cannot be of the type "
                        f"{type(value).__name__}. Give {_describe(kind)}."
                    )
        if "progress" in signature.parameters.keys() - bound.arguments and is_in_notebook():
            with NotebookBars() as bound.arguments["progress"]:
                return function(*bound.args, **bound.kwargs)
        return function(*bound.args, **bound.kwargs)

    return call


def _has_type(value: Any, kind: Any) -> bool:
    origin, parts = get_origin(kind) or kind, get_args(kind)
    is_bool = type(value).__name__ in ("bool", "bool_")
    if origin in (Union, UnionType):
        return any(_has_type(value, it) for it in parts)
    if origin is Literal:  # The function itself says which values it accepts.
        return isinstance(value, type(parts[0]))
    if origin in (list, Sequence):
        is_list = isinstance(value, Iterable) and hasattr(value, "__len__")
        is_list = is_list and getattr(value, "ndim", 1) == 1
        is_list = is_list and not isinstance(value, str | bytes | Mapping)
        return is_list and all(_has_type(it, parts[0]) for it in value)
    if origin is bool:
        return is_bool or (isinstance(value, Integral) and value in (0, 1))
    if origin in (int, float):
        return isinstance(value, Integral if origin is int else Real) and not is_bool
    return callable(value) if _is_function(origin) else isinstance(value, origin)


def _is_function(kind: Any) -> bool:
    return kind is Callable or "__call__" in vars(kind)


def _describe(kind: Any) -> str:
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType):
        return " or ".join(map(_describe, parts))
    if origin is Literal:
        return " or ".join(map(repr, parts))
    if origin in (list, Sequence):
        return f"a list, in which each is {_describe(parts[0])}"
    return _DESCRIPTIONS.get(
        Callable if _is_function(origin) else origin, f"a uc.{origin.__name__}"
    )
