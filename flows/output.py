"""Print text that may come from the input, without letting it control the terminal."""

import json
import os
import re
import sys
import webbrowser
from typing import Any

import click

# Control characters, those that reverse the direction of text, and lone surrogates.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Replace each character that a terminal would obey by its escape sequence."""
    return _CONTROLS.sub(lambda it: ascii(it[0])[1:-1], text)


def echo(*lines: str, err: bool = False) -> None:
    for line in lines:
        click.echo(printable(line), err=err)


def echo_json(value: Any) -> None:
    """Print JSON, in which a dataclass is an object of its fields."""
    click.echo(json.dumps(value, default=vars, indent=2))


def open_in_browser(address: str) -> None:
    """Without a display, `webbrowser` would start a text browser in this terminal."""
    if sys.platform in ("darwin", "win32"):
        has_display = "SSH_CONNECTION" not in os.environ
    else:
        has_display = bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
    if has_display:
        webbrowser.open(address)
