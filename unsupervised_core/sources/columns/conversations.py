"""Turns a list of chat messages into a transcript, with a line such as `user: Hello` for each turn.

The messages may be as OpenAI, Anthropic, Gemini or ShareGPT write them, typed or as JSON text.
"""

import json
from typing import Any

from unsupervised_core.sources.records import hash_of

_SPEAKER_KEYS = ("role", "from", "speaker")
_CONTENT_KEYS = ("content", "value", "text", "parts", "tool_calls", "function_call")
_MAX_PART_CHARS = 1000  # of a part that is no text, such as a tool's call


def transcript(cell: str) -> str | None:
    """None if the cell is no list of messages."""
    try:
        messages = json.loads(cell) if cell.lstrip().startswith("[") else None
        turns = list(map(_turn, messages or ()))
    except (ValueError, RecursionError):
        return None
    return None if messages is None or None in turns else "\n".join(filter(None, turns))


def _turn(message: Any) -> str | None:
    if not isinstance(message, dict) or message.keys().isdisjoint(_CONTENT_KEYS):
        return None
    speaker = next(filter(None, map(message.get, _SPEAKER_KEYS)), None)
    said = _text([message.get(key) for key in _CONTENT_KEYS])
    return (said and f"{speaker}: {said}") if isinstance(speaker, str) else None


def _text(content: Any) -> str:
    match content:
        case None:
            return ""
        case str(text) | {"text": str(text)}:
            return text
        case list():
            return " ".join(filter(None, map(_text, content)))
    # A hash stands for an image's bytes, so that conversations about two images are no copies.
    written = json.dumps(content, ensure_ascii=False)
    is_short = len(written) <= _MAX_PART_CHARS
    return written if is_short else f"[{hash_of(ascii(written).encode()).hex()[:12]}]"
