"""Finds the data in a folder that Hugging Face's `save_to_disk` wrote.

Its `state.json` lists the Arrow files. Others may lie beside them: the shards of an earlier save,
and the caches of `map` and `filter`.
"""

import json
import posixpath
from collections.abc import Sequence

from unsupervised_core.errors import InputError
from unsupervised_core.sources.files import opening
from unsupervised_core.sources.files.opening import InputFile


def without_leftovers(files: Sequence[InputFile]) -> list[InputFile]:
    shards: dict[str, set[str]] = {}  # by folder
    for file in files:
        if file.format == "arrow":
            shards.setdefault(posixpath.dirname(file.url), set()).add(file.url)
    leftovers: set[str] = set()
    for file in files if shards else ():
        folder, name = posixpath.split(file.url)
        if name == "state.json" and folder in shards and (names := _listed_in(file)):
            listed = {f"{folder}/{it}" for it in names}
            if absent := listed - shards[folder]:
                raise InputError(
                    f"{file.source} lists {posixpath.basename(min(absent))}, which is missing. "
                    "Copy or save the dataset again."
                )
            leftovers |= shards[folder] - listed
    return [it for it in files if it.url not in leftovers]


def _listed_in(state: InputFile) -> list[str]:
    with opening.reading(state), opening.open_bytes(state) as stream:
        try:
            return [str(it["filename"]) for it in json.load(stream)["_data_files"]]
        except (ValueError, LookupError, TypeError):  # some other tool's state
            return []
