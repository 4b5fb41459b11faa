import io
import json

import pyarrow as pa
import pytest

from tests.samples import write_pictures
from unsupervised_core.errors import InputError
from unsupervised_core.modalities import modality_of

ROWS = pa.table({"id": list("abcde"), "x": [1.5, 2.5, 4.0, 8.0, 9.5]})


def ipc(table, new=pa.ipc.new_stream, compression=None):
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with new(stream := io.BytesIO(), table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=2)
    return stream.getvalue()


@pytest.mark.parametrize("name", ["a.arrow", "a.feather", "a"])
@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
def test_files_and_streams_are_read(read, write, new, name):
    got = read(write(name, ipc(ROWS, new, "zstd")))
    assert (got["id"], got["input.x"], got["row"]) == (*ROWS.to_pydict().values(), [0, 1, 2, 3, 4])


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
def test_a_file_that_is_cut_off_anywhere_fails(read, write, new):
    whole = ipc(ROWS.append_column("zeros", [[0] * 5]), new)
    for size in range(8, len(whole), 8):
        with pytest.raises(InputError, match="cannot be read"):
            read(write("a.arrow", whole[:size]))


def test_a_saved_dataset_is_the_shards_that_its_state_lists(read, write, tmp_path):
    for split, rows in ("test", ROWS[:2]), ("train", ROWS[2:]):
        state = {"_data_files": [{"filename": "data-00000-of-00001.arrow"}], "_split": None}
        write(f"in/{split}/state.json", json.dumps(state))
        write(f"in/{split}/dataset_info.json", json.dumps({"citation": ""}))
        for name in ("data-00000-of-00001", "data-00001-of-00002", "cache-0123456789abcdef"):
            write(f"in/{split}/{name}.arrow", ipc(rows))
    write("in/dataset_dict.json", json.dumps({"splits": ["train", "test"]}))
    assert read(tmp_path / "in")["id"] == list("abcde")
    (tmp_path / "in/train/data-00000-of-00001.arrow").unlink()
    with pytest.raises(InputError, match=r"lists data-00000-of-00001\.arrow, which is missing"):
        read(tmp_path / "in")


def test_a_datasets_images_can_be_fetched_again(read, write, tmp_path):
    files = sorted(write_pictures(tmp_path / "pictures", 5).iterdir())
    images = [{"bytes": it.read_bytes(), "path": it.name} for it in files]
    got = read(write("a.arrow", ipc(pa.table({"image": images}))))
    fetched = modality_of(got.layout).load(got.items.drop_columns("payload")[3:])
    assert [it.tobytes() for it in fetched] == [it.tobytes() for it in got.load()[3:]]
