from tests.samples import texts, write_csv


def test_a_first_column_of_serial_numbers_is_suggested_for_the_ids(read, tmp_path):
    columns = {"Ticket No": [f"T-{1000 + it}" for it in range(12)], "text": texts(range(12))}
    got = read(write_csv(tmp_path / "in.csv", **columns))
    assert got.layout.id_column is None
    assert 'If "Ticket No" holds lasting ids, name it with --id-column.' in got.notes
