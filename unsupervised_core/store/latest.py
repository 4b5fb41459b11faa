"""The link `latest` of a local store, through which `latest/<table>/*.parquet` names any table.

A copy of a store may have turned the link into a folder, which the next commit renames to
`latest-of-<run>`. A file of the user's own in its place is left alone.
"""

import json
import os
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from unsupervised_core.store import checksums
from unsupervised_core.store.files import WORK, Files
from unsupervised_core.store.manifest import Tables, manifest_path

VIEWS = ".views"
_TARGET = re.compile(r"runs/([^/]+)|\.views/(\d+)")
_KEPT_VIEWS = 8  # A reader may still be using an older view.


def link_latest(root: Path, number: int, run: str, tables: Tables) -> None:
    """Point `latest` to a commit's tables.

    That is its run's folder, with links to the tables that lie in shared segments. People's work
    can change a table after its run, so a commit that has any gets a folder of links instead.
    """
    if is_taken(root):
        if not (copied := _copied_run(root / "latest")):
            return
        (root / "latest").rename(root / f"latest-of-{copied}")  # It may hold people's files too.
    folder = own = f"runs/{run}"
    if any(file.path.startswith(f"{WORK}/") for table in tables.values() for file in table):
        folder, others = f"{VIEWS}/{number:06d}", (it.name for it in (root / own).iterdir())
        _link(root, folder, {it: f"{own}/{it}" for it in others if it not in tables})
    for name, table in tables.items():
        outside = (it for it in enumerate(table) if not it[1].path.startswith(f"{folder}/"))
        _link(root, f"{folder}/{name}", {f"{at:05d}.parquet": file.path for at, file in outside})
    pointer = root / f".latest.{secrets.token_hex(4)}"
    pointer.symlink_to(folder)
    try:
        pointer.replace(root / "latest")
    finally:
        pointer.unlink(missing_ok=True)
    for view in (root / VIEWS).glob("[0-9]*"):
        if view.name.isdigit() and int(view.name) <= number - _KEPT_VIEWS:
            _remove_links(view)


def link_target(root: Path) -> str | int | None:
    """The run or the commit's number that `latest` points to, if it is the store's link."""
    with suppress(OSError):
        if target := _TARGET.fullmatch((root / "latest").readlink().as_posix()):
            return target[1] or int(target[2])
    return None


def is_taken(root: Path) -> bool:
    """Whether something other than the store's link has the name `latest`."""
    return os.path.lexists(root / "latest") and not link_target(root)


def remove_pruned_views(root: Path) -> None:
    for manifest in [view / "manifest.json" for view in (root / VIEWS).glob("[0-9]*")]:
        if manifest.is_symlink() and not manifest.exists():
            _remove_links(manifest.parent)


def remove_stale_links(root: Path, run: str) -> None:
    """Remove the links to files that are gone, and those of `run`, whose numbers may have moved."""
    for path in [it for top in ("runs", VIEWS) for it in Files(str(root)).walk(top) if it.is_link]:
        link = root / path.path
        is_numbered = link.parent.parent == root / "runs" / run and link.stem.isdigit()
        if is_numbered or not link.exists():
            link.unlink(missing_ok=True)


def _copied_run(folder: Path) -> str | None:
    """A copy of a store that followed its links has a run's files in the place of `latest`."""
    with suppress(OSError, ValueError, LookupError, TypeError, checksums.ChecksumError):
        run = str(json.loads(data := (folder / "manifest.json").read_bytes())["run"])
        checksums.verify(manifest_path(run), data)
        return None if folder.is_symlink() else run
    return None


def _remove_links(view: Path) -> None:
    """Remove a view's links and empty folders, but not files that people saved into `latest`."""
    with suppress(OSError):  # It is not empty, or another writer is quicker.
        for entry in list(os.scandir(view)):
            if entry.is_symlink():
                os.unlink(entry)  # noqa: PTH108
            elif entry.is_dir():
                _remove_links(Path(entry))
        view.rmdir()


def _link(root: Path, folder: str, targets: Mapping[str, str]) -> None:
    """Make links in a folder, by name. Each saved label makes some, so paths stay strings."""
    if targets:
        (root / folder).mkdir(parents=True, exist_ok=True)
    up = "../" * (folder.count("/") + 1)
    for name, target in targets.items():
        with suppress(FileExistsError):  # Another writer is linking the same commit.
            os.symlink(up + target, f"{root}/{folder}/{name}")  # noqa: PTH211
