"""How to add the libraries of an extra to the environment that is running."""

import shlex
import sys
from importlib.metadata import requires
from importlib.util import find_spec


def install_command(extra: str) -> str:
    """Name the libraries themselves, since no index has this project and its folder may be gone."""
    lines = (line.partition(";") for line in requires("unsupervised") or ())
    libraries = [library.strip() for library, _, marker in lines if f'extra == "{extra}"' in marker]
    if find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", *libraries])
    # uv's environments have no pip.
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, *libraries])
