"""A file that a command writes for its user: where it may lie, and how it appears."""

import os
import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from fsspec.utils import glob_translate
from platformdirs import user_cache_path

from unsupervised_core.errors import InputError, UnsupervisedError
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.workspace import FOLDERS

PAGES = (".html", ".htm")


def page_cache() -> Path:
    """The folder of the pages that were rendered for a store that cannot show them itself."""
    return user_cache_path("unsupervised") / "reports"


def checked_target(files: Files, manifest: Manifest, to: str, suffixes: Collection[str]) -> Path:
    """Resolve --to: a local file of one of these kinds that is neither the store's nor input."""
    target = Path(to).expanduser().resolve()
    if "://" in to or target.suffix.lower() not in suffixes:
        raise InputError(f"--to cannot be {to}. Name a local file ending in {', '.join(suffixes)}.")
    given = Path(os.path.abspath(Path(to).expanduser()))  # noqa: PTH100 (`latest` is a link)
    owned = [Path(files.url(folder)) for folder in FOLDERS]
    if any(given.is_relative_to(it) or target.is_relative_to(it.resolve()) for it in owned):
        raise InputError(f"{to} is among the store's own files. Choose another --to.")
    if not is_input(files, manifest, target):
        return target
    if target.exists():
        raise InputError(
            f"{to} is part of the run's input, and would be lost. Choose another --to."
        )
    if manifest.features.layout.ids != "path" and target.suffix.lower() not in PAGES:
        raise InputError(
            f"{to} lies among the run's input, and the next run would read it. Choose another --to."
        )
    return target


def is_input(files: Files, manifest: Manifest, path: Path) -> bool:
    """Whether an input takes in this place. A store inside an input folder is not read."""
    root = Path(files.root).resolve()
    inputs = [it for it in manifest.job["inputs"] if _covers(it, path)]
    return any(not (path.is_relative_to(root) and _covers(it, root)) for it in inputs)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Give a path to write to, which becomes `target` unless the block fails.

    So the file appears whole or not at all, and an older one stays until then. The path lies in
    a temporary folder, which the caller may use for other files too.
    """
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".writing-") as folder:
            partial = Path(folder, target.name)
            yield partial
            partial.replace(target)
    except OSError as error:
        raise UnsupervisedError(
            f"{target} cannot be written: {error.strerror or error}. Choose another --to."
        ) from error


def _covers(location: str, file: Path) -> bool:
    """Whether an input, which is a file, a folder or a glob, takes in this file."""
    pattern = Path(location).resolve()
    matches = re.compile(glob_translate(pattern.as_posix())).match
    return any(it == pattern or matches(it.as_posix()) for it in (file, *file.parents))
