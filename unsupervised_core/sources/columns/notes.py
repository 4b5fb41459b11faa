"""Tells people what was found in a table."""

from unsupervised_core.sources.columns import cells, identifiers
from unsupervised_core.sources.columns.choices import Choice
from unsupervised_core.sources.columns.profiles import Profile
from unsupervised_core.types import Layout

_ROLE_NOTES = {
    "text": "Text",
    "image": "Images",
    "vector": "Vectors",
    "number": "Numbers",
    "date": "Dates",
    "category": "Categories",
}


def describe(layout: Layout, choice: Choice, profiles: dict[str, Profile]) -> list[str]:
    notes = []
    for role, title in _ROLE_NOTES.items():
        if names := [column.name for column in layout.columns if column.role == role]:
            length = f", of {layout.dims:,} numbers" if role == "vector" else ""
            notes.append(f"{title}: {cells.listed(names)}{length}.")
    if not layout.columns:
        notes.append(f"Vectors: the array's rows, of {layout.dims:,} numbers.")
    counters = [
        p.name
        for p in profiles.values()
        if identifiers.is_named_id(p) and identifiers.is_counter(p)
    ]
    if layout.id_column:
        notes.append(f"Ids: {cells.quoted(layout.id_column)}.")
    elif counters:
        notes.append(
            f"Ids come from the content, since {cells.quoted(counters[0])} only counts the rows. "
            "Name it with --id-column if its values last."
        )
    else:
        notes.append("Ids come from the content. Name a column of ids with --id-column.")
    if layout.label_column:
        notes.append(f"Labels: {cells.quoted(layout.label_column)}.")
    notes += [f"Left out ({why}): {cells.listed(names)}." for why, names in choice.left_out.items()]
    if layout.origin:
        notes.append(
            "The numbers lie too close together for float32, so the features are measured from "
            f"{cells.listed([f'{it:.17g}' for it in layout.origin], 3)}."
        )
    if merged := [column.name for column in layout.columns if column.spellings]:
        notes.append(f"Values that differ only in case are one category in {cells.listed(merged)}.")
    return notes
