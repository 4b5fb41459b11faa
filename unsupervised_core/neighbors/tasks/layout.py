"""What leads a row to its shard, and the file that keeps it."""

from __future__ import annotations

from dataclasses import dataclass

from unsupervised_core.neighbors.kernels.coarse_quantizer import Districts
from unsupervised_core.neighbors.kernels.space import Space
from unsupervised_core.store.arrays import read_arrays, write_arrays
from unsupervised_core.store.files import Files
from unsupervised_core.store.shards import StoredIndex
from unsupervised_core.types import StoredFile


@dataclass(frozen=True)
class Layout:
    space: Space
    districts: Districts

    @classmethod
    def read(cls, files: Files, index: StoredIndex) -> Layout:
        arrays = dict(read_arrays(files, index.districts))
        return cls(Space(index.metric, arrays.pop("origin")), Districts(**arrays))

    def write(self, files: Files, folder: str) -> StoredFile:
        arrays = {**vars(self.districts), "origin": self.space.origin}
        return write_arrays(files, f"{folder}/districts.safetensors", arrays)
