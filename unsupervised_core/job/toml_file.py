"""Read a job's settings from a TOML file."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from unsupervised_core.errors import InputError
from unsupervised_core.job.fields import DISTILLED, one_or_many
from unsupervised_core.limits import MAX_JOB_BYTES, MAX_NESTING
from unsupervised_core.urls import SQLITE

# TOML's parser takes quadratic time and memory for a key of many parts.
_DEEP_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_NESTING}}}"""
)


def read_settings(file: Path) -> dict[str, Any]:
    """Relative paths in the file start at its own folder."""
    settings = {key.replace("-", "_"): value for key, value in _read_toml(file).items()}

    def beside(location: Any) -> Any:
        if isinstance(location, str) and location.startswith(SQLITE):
            return SQLITE + beside(location.removeprefix(SQLITE))
        if not isinstance(location, str) or not location or re.search("://|\0", location):
            return location
        return str(file.parent / os.path.expanduser(location))  # noqa: PTH111

    if isinstance(inputs := one_or_many(settings.get("inputs")), list):
        settings["inputs"] = [beside(location) for location in inputs]
    for key in settings.keys() & {"out", "vocabulary"}:
        settings[key] = beside(settings[key])
    model = settings.get("features")
    if isinstance(model, str) and ("/" in model or "." in model):
        named = model.removeprefix(DISTILLED)
        if os.path.exists(beside(named)):  # noqa: PTH110
            settings["features"] = model.removesuffix(named) + beside(named)
    return settings


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_JOB_BYTES + 1)
        if len(data) > MAX_JOB_BYTES:
            raise ValueError(f"it is larger than {MAX_JOB_BYTES >> 20} MiB")
        if not _DEEP_KEY.search(text := data.decode("utf-8-sig")):
            return tomllib.loads(text)
    except RecursionError:
        pass
    except (OSError, ValueError) as error:
        raise InputError(f"The job file {file} cannot be read: {error}.") from None
    raise InputError(f"The job file {file} is nested too deeply. Write one setting on each line.")
