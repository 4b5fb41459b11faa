from dataclasses import dataclass
from typing import ClassVar

import pytest

from tests import stores
from tests.stores import Night
from unsupervised_core.errors import StoreError
from unsupervised_core.store.manifest import read_manifest, verify_files
from unsupervised_core.store.prune import prune
from unsupervised_core.types import StoredFile


@dataclass(frozen=True)
class Gadgets:
    SECTION: ClassVar[str] = "gadgets"

    models: tuple[StoredFile, ...]


def test_the_store_keeps_and_verifies_the_files_of_a_section_that_it_does_not_know(
    once, scheduler, tmp_path
):
    files = stores.copy(stores.first_run(once, scheduler), tmp_path / "store")
    old = Night(files).commit()
    assert old.last.optional_section(Gadgets) is None
    new = Night(files).commit(Gadgets((old.own,)))
    assert old.run in prune(files, 1).runs

    manifest = read_manifest(files, new.run)
    assert manifest.section(Gadgets) == Gadgets((old.own,))
    verify_files(files, manifest)
    files.unlink(old.own.path)
    with pytest.raises(StoreError, match=old.own.path):
        verify_files(files, manifest)
