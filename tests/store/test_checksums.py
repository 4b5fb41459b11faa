import numpy as np
import pyarrow as pa
import pytest

from unsupervised_core.errors import StoreError
from unsupervised_core.store import checksums
from unsupervised_core.store.arrays import read_arrays, to_column, write_arrays
from unsupervised_core.store.files import Files

TABLE = pa.table(
    {
        "key": [3, 4, 5],
        "label": [checksums.PLACEHOLDER, None, checksums.PLACEHOLDER],
        "vector": to_column(np.arange(6, dtype=np.float32).reshape(3, 2)),
    }
)


def flips(path):
    """Leave the file with each bit flipped in turn."""
    whole = path.read_bytes()
    with path.open("r+b", buffering=0) as stream:
        for at, byte in enumerate(whole):
            for changed in [*(byte ^ 1 << bit for bit in range(8)), byte]:
                stream.seek(at)
                stream.write(bytes([changed]))
                if changed != byte:
                    yield at


def test_no_flipped_bit_changes_the_rows_that_are_read_in_part(tmp_path, set_sizes):
    set_sizes(footer_read_bytes=8)  # as if the file were large
    files = Files.at(tmp_path)
    file = files.write_table("a.parquet", TABLE)
    assert files.read_table(file).equals(TABLE)

    def in_batches():
        with files.parquet(file) as parquet:
            return pa.Table.from_batches(parquet.iter_batches(2, use_threads=False), TABLE.schema)

    named = 0
    for at in flips(tmp_path / file.path):
        try:
            assert in_batches().equals(TABLE), at
        except StoreError as error:
            named += "a.parquet" in str(error)
    assert named > 7 * file.size


def test_any_flipped_bit_of_a_model_is_named(tmp_path):
    files, text = Files.at(tmp_path), np.frombuffer(checksums.PLACEHOLDER.encode(), np.uint8)
    file = write_arrays(files, "a.safetensors", {"words": text})
    assert read_arrays(files, file)["words"].tobytes().decode() == checksums.PLACEHOLDER
    for _ in flips(tmp_path / file.path):
        with pytest.raises(StoreError, match=r"a\.safetensors"):
            read_arrays(files, file)


@pytest.mark.parametrize("rows", [3, 30_000])
def test_a_file_of_the_same_shape_and_size_is_no_substitute(place, rows):
    files, random = Files.at(place), np.random.default_rng(0)
    tables = [pa.table({"vector": to_column(random.random((rows, 2), np.float32))}) for _ in "ab"]
    a, b = map(files.write_table, ["a.parquet", "b.parquet"], tables)
    assert a.size == b.size
    assert files.read_table(a).equals(tables[0])
    files.write_bytes(a.path, files.read_bytes(b.path))
    with pytest.raises(StoreError, match=r"a\.parquet cannot be read: it is damaged"):
        files.read_table(a)
    assert (files.describe_if_intact(a.path), files.describe_if_intact(b.path)) == (None, b)
