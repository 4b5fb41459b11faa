import pytest

from tests.mutants import sound_files, zipped

SOUND = sound_files()


@pytest.mark.parametrize(
    "name", ["table.csv", "texts.json", "table.xlsx", "table.parquet", "vectors.npy"]
)
def test_a_zipped_table_reads_as_the_plain_one(read, write, small_tasks, name):
    members = {f"export/{name}": SOUND[name], "README.md": b"About", f"__MACOSX/._{name}": b"x"}
    got, plain = read(write("a.zip", zipped(members))), read(write(name, SOUND[name]))
    assert got.items.drop_columns("source").equals(plain.items.drop_columns("source"))
    assert got["source"][0].endswith(f"a.zip/export/{name}")


def test_zipped_tables_come_in_natural_order_and_not_beside_their_unpacked_copy(read, write):
    parts = {f"day={n}/part-{n}.csv": f"x\n{n}.5\n".encode() for n in (10, 2, 3)}
    named = write("in/a.zip", zipped(parts))
    folder = write("in/part-3.csv", parts["day=3/part-3.csv"]).parent
    got = read([folder, named], columns=["x"])
    assert (got["input.x"], got["input.day"]) == (["2.5", "10.5", "3.5"], ["2", "10", None])


def test_a_table_among_zipped_photos_does_not_make_a_table_job(read, write):
    members = {f"{n}.png": SOUND["a.png"] for n in range(3)} | {"labels.csv": b"file,y\n0.png,a\n"}
    assert read(write("a.zip", zipped(members)))["id"] == [f"a.zip/{n}.png" for n in range(3)]


def test_a_zipped_table_with_only_the_name_and_size_of_a_loose_one_is_read(read, write):
    named = write("in/a.zip", zipped({"part.csv": b"x\n1.5\n"}))
    assert read([named, write("in/part.csv", "x\n2.5\n")])["input.x"] == ["1.5", "2.5"]


def test_a_zip_without_tables_hides_none_of_the_later_ones(read, write):
    write("in/attachments.zip", zipped({"README.md": b"About"}))
    write("in/day1.zip", zipped({"rows.csv": b"x\n1.5\n"}))
    write("in/day2.zip", zipped({}))
    folder = write("in/day3.zip", zipped({"rows.csv": b"x\n3.5\n"})).parent
    assert read(folder)["input.x"] == ["1.5", "3.5"]
