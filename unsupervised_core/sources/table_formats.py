"""Refuses the files of Delta, Iceberg, Hudi and Lance tables, which include deleted rows.

Each format keeps its log in a folder of a fixed name under the table's root. A file belongs to a
table if any folder above it has such a log, however the job came to name the file.
"""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from unsupervised_core.errors import InputError
from unsupervised_core.job import without_secrets
from unsupervised_core.sources import streams
from unsupervised_core.sources.records import InputFile

# The log's folder, its format and, where other folders have that name too, a file that it holds.
_LOGS = {
    "_delta_log": ("a Delta", ""),
    ".hoodie": ("a Hudi", ""),
    "metadata": ("an Iceberg", r"(?:v\d+|\d+-[\w-]+)(?:\.gz)?\.metadata\.json(?:\.gz)?$"),
    "_versions": ("a Lance", r"\d+\.manifest$"),
}
_IN_LOG = re.compile(
    "|".join(f"/({re.escape(folder)})/{name}" for folder, (_, name) in _LOGS.items())
)
# No table holds other files than these, which spares a job of CSV files or images the requests.
_HELD = ("parquet", "json", "unknown")


def roots_among(paths: Iterable[str]) -> dict[str, str]:
    """The tables whose logs are among these files: each one's root, and its log's folder."""
    found = filter(None, map(_IN_LOG.search, paths))
    return {it.string[: it.start()]: it[it.lastindex or 0] for it in found}


def refusal(root: str, log: str) -> InputError:
    return InputError(
        f"{streams.printable(without_secrets(root))} is {_LOGS[log][0]} table, whose files "
        "include deleted and outdated rows. Export its current rows to Parquet in another "
        "folder, and give that as the input."
    )


class TableFinder:
    """Looks into each folder once, however many files and inputs lie below it."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._listed: dict[str, dict[str, str]] = {}

    def note_listing(self, folder: str, names: Collection[str]) -> None:
        """Take a remote folder's whole listing, so that nothing below it costs a request."""
        self._listed[f"{folder}/"] = roots_among(f"{folder}/{name}" for name in names)

    def check(self, file: InputFile, real: str) -> None:
        """Refuse a file that lies in a table, by its own path or by the target of its link."""
        if file.format not in _HELD or streams.is_web(file.url):
            return
        for folder in (*self._unseen_above(file.url), *self._unseen_above(real)):
            if log := self._log_in(folder):
                raise refusal(folder, log)

    def _unseen_above(self, path: str) -> Iterator[str]:
        while (path := posixpath.dirname(path)) not in self._seen and not path.endswith(":"):
            self._seen.add(path)
            yield path

    def _log_in(self, folder: str) -> str | None:
        for top, roots in self._listed.items():
            if f"{folder}/".startswith(top):
                return roots.get(folder)
        for log, (_, name) in _LOGS.items():
            # The job may have no right to list what lies above its input.
            with suppress(OSError):
                if any(re.match(name, it) for it in _names_in(posixpath.join(folder, log))):
                    return log
        return None


def _names_in(folder: str) -> list[str]:
    """A folder's entries. An empty name stands for the folder itself."""
    if streams.is_local(folder):
        return ["", *os.listdir(folder)]  # noqa: PTH208
    with streams.remote_errors(folder):
        fs = streams.filesystem(folder)
        # Listing a folder that is absent would list its parent, which may be huge.
        paths = fs.ls(folder, detail=False) if fs.isdir(folder) else []
    return [posixpath.basename(path) for path in paths]
