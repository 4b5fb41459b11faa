"""Recognises lakehouse tables, and keeps their files from being read as loose ones.

Those files include deleted rows. Each format keeps its log in a folder of a fixed name under the
table's root. A file belongs to a table if any folder above it has such a log, however the job came
to name the file. Over HTTP no log can be seen.
"""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from unsupervised_core.errors import InputError
from unsupervised_core.sources import streams
from unsupervised_core.sources.files import opening
from unsupervised_core.sources.files.opening import InputFile
from unsupervised_core.sources.readers import archives
from unsupervised_core.urls import without_secrets

ICEBERG_METADATA = re.compile(
    r"(?<![^/])(?:v(\d+)|(\d+)-[\w-]+)(?:\.gz)?\.metadata\.json(?:\.gz)?$"
)
# The log's folder and, where other folders have that name too, a file that it holds.
_LOGS = {
    "Delta": ("_delta_log", ""),
    "Hudi": (".hoodie", ""),
    "Iceberg": ("metadata", ICEBERG_METADATA.pattern),
    "Lance": ("_versions", r"\d+\.manifest$"),
}
_IN_LOG = re.compile(
    "|".join(f"/(?P<{form}>{re.escape(folder)}/{name})" for form, (folder, name) in _LOGS.items())
)
# No table holds other files than these, which spares a job of CSV files or images the requests.
_FILE_FORMATS = ("parquet", "json", "unknown")


def format_at(folder: str) -> str | None:
    """The format of the table whose root is this folder."""
    if streams.is_web(folder):
        return None
    for form, (log, name) in _LOGS.items():
        with suppress(OSError):  # The job may have no right to list what lies above its input.
            if any(re.match(name, it) for it in names_in(posixpath.join(folder, log))):
                return form
    return None


def names_in(folder: str) -> list[str]:
    """A folder's entries. An empty name stands for the folder itself."""
    if streams.is_local(folder):
        return ["", *os.listdir(folder)]  # noqa: PTH208
    with streams.remote_errors(folder):
        fs = streams.filesystem(folder)
        # Listing a folder that is absent would list its parent, which may be huge.
        paths = fs.ls(folder, detail=False) if fs.isdir(folder) else []
    return [posixpath.basename(path) for path in paths]


def _roots(paths: Iterable[str]) -> dict[str, str]:
    """The tables whose logs are among these files: each one's root, and its format."""
    found = filter(None, map(_IN_LOG.search, paths))
    return {it.string[: it.start()]: str(it.lastgroup) for it in found}


def _loose_files_error(root: str, form: str, remedy: str = "Give that folder itself") -> InputError:
    if form == "Hudi":
        remedy = "Export its current rows to Parquet in another folder, and give that"
    return InputError(
        f"{streams.printable(without_secrets(root))} is {'an' if form == 'Iceberg' else 'a'} "
        f"{form} table, whose files include deleted and outdated rows. {remedy} as the input."
    )


def check_zipped_tables(file: InputFile) -> None:
    with opening.reading(file):
        paths = [f"{file.source}/{member.name}" for member in archives.walk(file.url, file.name)]
    for root, form in _roots(paths).items():
        raise _loose_files_error(root, form, "Unpack it, and give that folder")


class LakehouseGuard:
    """Looks into each folder once, however many files and inputs lie below it."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._listed: dict[str, dict[str, str]] = {}

    def note_listing(self, prefix: str, urls: Collection[str]) -> None:
        """Take all the remote files of a prefix, so that no folder among them costs a request."""
        self._listed[prefix] = _roots(urls)

    def check(self, file: InputFile, real: str) -> None:
        """Refuse a file that lies in a table, by its own path or by the target of its link."""
        if file.format not in _FILE_FORMATS or streams.is_web(file.url):
            return
        for folder in (*self._unseen_above(file.url), *self._unseen_above(real)):
            if form := self._format_at(folder):
                raise _loose_files_error(folder, form)

    def _unseen_above(self, path: str) -> Iterator[str]:
        while (path := posixpath.dirname(path)) not in self._seen and not path.endswith(":"):
            self._seen.add(path)
            yield path

    def _format_at(self, folder: str) -> str | None:
        for prefix, roots in self._listed.items():
            if f"{folder}/".startswith(prefix):
                return roots.get(folder)
        return format_at(folder)
