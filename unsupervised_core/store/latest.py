"""The link `latest` of a local store, through which `latest/<table>/*.parquet` names any table."""

import os
import secrets
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from unsupervised_core.types import StoredFile

VIEWS = ".views"
_KEPT_VIEWS = 8  # A reader may still be on its way through one.


def link_latest(
    root: Path, number: int, run: str, tables: Mapping[str, Sequence[StoredFile]]
) -> None:
    """Point `latest` to a commit's tables.

    That is its run's folder, with links to the tables that lie in shared segments. People's work
    can change a table after its run, so a commit that has any gets a folder of links instead.
    """
    folder = own = Path("runs", run)
    if any(file.path.startswith("work/") for table in tables.values() for file in table):
        folder = Path(VIEWS, f"{number:06d}")
        for entry in (root / own).iterdir():
            if entry.name not in tables:
                _link(root / folder / entry.name, entry)
    for name, table in tables.items():
        for at, file in enumerate(table):
            if not Path(file.path).is_relative_to(folder):
                _link(root / folder / name / f"{at:05d}.parquet", root / file.path)
    pointer = root / f".latest.{secrets.token_hex(4)}"
    pointer.symlink_to(folder)
    try:
        pointer.replace(root / "latest")
    finally:
        pointer.unlink(missing_ok=True)
    for view in (root / VIEWS).glob("[0-9]*"):
        if view.name.isdigit() and int(view.name) <= number - _KEPT_VIEWS:
            shutil.rmtree(view, ignore_errors=True)


def _link(link: Path, target: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):  # Another writer is linking the same commit.
        link.symlink_to(os.path.relpath(target, link.parent))
