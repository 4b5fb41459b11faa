"""A line of text that shows a person what an item is."""

import pyarrow as pa

from unsupervised_core.types import Layout

LENGTH = 200


def previews(content: pa.Table, layout: Layout) -> list[str]:
    """Describe rows of a segment's content: by their text, else their cells, else their id."""
    if layout.kind == "text":
        return [_shorten(text) for text in content["content"].to_pylist()]
    names = [name for name in content.column_names if name.startswith("input.")]
    used = [name for column in layout.columns if (name := f"input.{column.name}") in names]
    hidden = {f"input.{name}".casefold() for name in (layout.id_column, *layout.excluded)}
    shown = used or [name for name in names if name.casefold() not in hidden]
    return [
        _shorten(", ".join(f"{n[6:]}={row[n]}" for n in shown if row[n] is not None)) or row["id"]
        for row in content.select(["id", *shown]).to_pylist()
    ]


def _shorten(text: str) -> str:
    line = " ".join(text[: 4 * LENGTH].split())
    return line if len(line) <= LENGTH else line[: LENGTH - 1] + "…"
