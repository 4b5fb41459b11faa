"""The file that marks a place as a store. Writing it shows whether commits are safe there."""

import errno

from unsupervised_core.errors import InputError, StoreError
from unsupervised_core.retries import status_of
from unsupervised_core.store.files import Files

MARKER = ".unsupervised"
_TEXT = b"This folder is a store. `unsupervised status` describes it.\n"
_NO_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


def mark(files: Files) -> None:
    """Refuse a place that cannot create a file only if it is absent, before any work is done."""
    try:
        for _ in range(2):
            files.write_bytes(MARKER, _TEXT, exclusive=True)
    except FileExistsError:
        return
    except StoreError as error:
        if status_of(error) != 501 and getattr(error.__cause__, "errno", None) not in _NO_LINKS:
            raise
    lack, instead = (
        ("disk has no hard links", "Put it on another disk")
        if files.is_local
        else ("server does not honour If-None-Match", "Upgrade the server, or use a folder")
    )
    raise InputError(
        f"{files.root} cannot hold a store: its {lack}, so one writer could undo another's "
        f"commit. {instead}."
    )
