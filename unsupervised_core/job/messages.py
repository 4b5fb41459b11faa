"""Put pydantic's validation errors in the terms of the command line."""

import reprlib
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo


def flag(key: str) -> str:
    """Spell a job's key as its command-line flag."""
    return "--" + key.replace("_", "-")


def explain(error: ValidationError, fields: Mapping[str, FieldInfo]) -> str:
    """A sentence or two on each wrong setting."""
    # A setting of several types fails once for each. The first is the likeliest meant.
    firsts = {it["loc"][:1]: it for it in reversed(error.errors())}
    return " ".join(_explain_one(it, fields) for it in reversed(firsts.values()))


def _explain_one(error: Any, fields: Mapping[str, FieldInfo]) -> str:
    if not error["loc"]:
        return str(error["ctx"]["error"])
    key = str(error["loc"][0])
    name = "INPUT" if key == "inputs" else flag(key)
    if error["type"] == "missing":
        return " ".join([f"{name} is required.", *(fields[key].description or "").split()])
    if error["type"] == "extra_forbidden":
        close = get_close_matches(key, fields, n=1)
        return f'A job has no setting "{key}".' + (f' Did you mean "{close[0]}"?' if close else "")
    why = error["msg"].removeprefix("Value error, ").replace("Input", "It", 1)
    why = why.partition(", unable to parse")[0]
    if error["type"].startswith("int_") and fields[key].default == "auto":
        why += ", or auto"
    # Once an address is shortened, its secret can no longer be found and taken out.
    value = "that value" if "://" in repr(error["input"]) else reprlib.repr(error["input"])
    return f"{name} cannot be {value}. {why}."
