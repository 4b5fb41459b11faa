"""How to add the libraries of an extra to the environment that is running."""

import shlex
import sys
from importlib import import_module
from importlib.metadata import requires
from importlib.util import find_spec
from typing import Any

from unsupervised_core.errors import InputError


def install_command(extra: str) -> str:
    """Name the libraries themselves, since no index has this project and its folder may be gone."""
    lines = (line.partition(";") for line in requires("unsupervised") or ())
    libraries = [library.strip() for library, _, marker in lines if f'extra == "{extra}"' in marker]
    if find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", *libraries])
    # uv's environments have no pip.
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, *libraries])


def require(module: str, extra: str, subject: str) -> Any:
    """Import a module of an extra, or say that the subject needs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{subject} needs the package {error.name or module}. "
            f"Install it with: {install_command(extra)}"
        ) from None
