"""A redo log, through which an erasure replaces many files as one step.

Each new version is first written below the journal's folder. One commit then names that folder, and
from then on readers take a file from there. Anybody may move the files into place, any number of
times, and a last commit says that it is done.
"""

import json
import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from unsupervised_core.store.files import SCRATCH, Files
from unsupervised_core.store.work import WORK
from unsupervised_core.types import StoredFile

JOURNALS = f"{WORK}/erasing"  # No prune touches it.
_ENTRIES = "journal.json"


@dataclass(frozen=True)
class Journal(Files):
    """A store as it will be. Writes go to the journal, and reads see them."""

    folder: str = ""
    written: set[str] = field(default_factory=set, compare=False)
    removed: set[str] = field(default_factory=set, compare=False)

    @classmethod
    def begin(cls, files: Files, commit: int) -> Self:
        return cls(files.root, f"{JOURNALS}/{commit:06d}-{secrets.token_hex(4)}")

    @classmethod
    def read(cls, files: Files, folder: str) -> Self:
        entries = json.loads(files.read_bytes(f"{folder}/{_ENTRIES}"))
        return cls(files.root, folder, set(entries["written"]), set(entries["removed"]))

    def url(self, path: str) -> str:
        return super().url(f"{self.folder}/{path}" if path in self.written else path)

    def write_bytes(self, path: str, data: bytes, *, exclusive: bool = False) -> StoredFile:
        self.written.add(path)
        return super().write_bytes(path, data)

    def save(self) -> None:
        written = [path for path in self.written if not path.startswith(f"{SCRATCH}/")]
        entries = {"written": sorted(written), "removed": sorted(self.removed)}
        Files(self.root).write_bytes(f"{self.folder}/{_ENTRIES}", json.dumps(entries).encode())

    def replay(self) -> None:
        files = Files(self.root)
        # A prune may have removed a run since its files were rewritten.
        pruned = {
            it for it in self.written if it.endswith("/manifest.json") and not files.exists(it)
        }
        files.each(self._place, sorted(self.written - self.removed - pruned))
        files.each(files.unlink, sorted(self.removed))

    def _place(self, path: str) -> None:
        """No bytes pass through this process, so a slow one cannot undo a later erasure."""
        source, target = self.url(path), super().url(path)
        with self._explained(path, "replaced", "Grant access, then repeat the command"):
            if not self.is_local:
                self.fs.cp_file(source, target)
                return
            link = Path(target).with_name(f".{Path(target).name}.{secrets.token_hex(4)}")
            link.parent.mkdir(parents=True, exist_ok=True)
            os.link(source, link)
            link.replace(target)
            link.unlink(missing_ok=True)  # It stays if the file was in place already.
