"""What the three formats have in common."""

import shutil
import sys

import fsspec
import pyarrow as pa
import pytest

from tests.samples import write_pictures
from tests.sources.lakehouse.tables import FORMATS
from unsupervised_core import extras
from unsupervised_core.errors import InputError
from unsupervised_core.modalities import modality_of

pytestmark = pytest.mark.parametrize("form", FORMATS)


def rows(numbers):
    return pa.table({"id": [f"t{it}" for it in numbers], "x": [it**2 / 8 for it in numbers]})


def test_a_copied_table_gives_its_live_rows_in_the_order_of_their_commits(
    form, read, tmp_path, place
):
    table = form(tmp_path, rows(range(3)))
    for start in range(3, 15, 3):
        table.append(rows(range(start, start + 3)))
    table.delete("id = 't13'")
    files = [it for it in table.path.rglob("*") if it.is_file()]
    for path in files:
        with fsspec.open(f"{place}/a copy/{path.relative_to(table.path)}", "wb") as stream:
            stream.write(path.read_bytes())
    shutil.rmtree(table.path)
    got = read(f"{place}/a copy")
    assert got["id"] == [f"t{it}" for it in range(15) if it != 13]
    assert all(it.startswith(f"{place}/a copy/") for it in got["source"])


def test_a_large_data_file_is_shared_among_tasks(form, read, tmp_path, set_sizes):
    table = form(tmp_path, rows(range(900)))
    table.delete("id in ('t0', 't450')")
    whole = read(table.path)
    set_sizes(read_task_bytes=500, batch_rows=100)
    got = read(table.path)
    assert len(got.tasks) > 1
    assert got.items.equals(whole.items)
    assert sorted(got["id"]) == sorted(table.rows()["id"].to_pylist())


def test_images_in_a_table_can_be_fetched_again(form, read, tmp_path):
    pictures = [it.read_bytes() for it in sorted(write_pictures(tmp_path / "in", 4).iterdir())]
    table = form(tmp_path, pa.table({"id": list("abcd"), "image": pictures}))
    table.delete("id = 'b'")
    got = read(table.path)
    fetched = modality_of(got.layout).load(got.items.drop_columns("payload"))
    assert [it.tobytes() for it in fetched] == [it.tobytes() for it in got.load()]


def test_a_missing_data_file_or_no_live_row_fails_the_run(form, read, tmp_path):
    table = form(tmp_path, rows(range(3)))
    [file] = table.data_files()
    file.rename(tmp_path / "away")
    with pytest.raises(InputError, match=f"{file.name} cannot be read"):
        read(table.path)
    (tmp_path / "away").rename(file)
    table.delete("x >= 0")
    with pytest.raises(InputError, match="no data rows"):
        read(table.path)


def test_without_its_library_the_error_gives_the_install_command(form, read, tmp_path, monkeypatch):
    table = form(tmp_path, rows(range(3)))
    for name in ("deltalake", "pyiceberg", "lance"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(InputError) as caught:
        read(table.path)
    assert str(caught.value).endswith(command := extras.install_command(form.__name__.lower()))
    assert form.__name__.lower() in command.rpartition(" ")[2]
