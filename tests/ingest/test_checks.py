import pytest

import unsupervised_core as uc
from tests.samples import Words, texts, write_csv
from unsupervised_core.errors import BadRunError


@pytest.fixture
def night(run, tmp_path):
    def night(numbers, empty=0, **job):
        ids = [f"t{n}" for n in numbers] + [f"e{n}" for n in range(empty)]
        file = write_csv(tmp_path / "in.csv", id=ids, text=texts(numbers) + [""] * empty)
        return run(file, features=Words(), id_column="id", text_column="text", **job)

    return night


def test_losing_a_tenth_fails_and_leaves_the_last_run_current(night, tmp_path):
    good = night(range(200))
    with pytest.raises(BadRunError, match=r"21 of the 200.*--append.*--max-lost 0.11"):
        night(range(179))
    assert uc.open(tmp_path / "store").commit.run == good.commit.run
    assert [path.name for path in (tmp_path / "store/runs").iterdir()] == [good.commit.run]

    assert night(range(179), max_lost=0.11).status()["items_removed"] == 21


def test_new_rejects_are_counted_alike_in_any_number_of_buckets(night, set_sizes):
    set_sizes(bucket_rows=9)
    night(range(20), empty=15, max_rejected=1)
    with pytest.raises(BadRunError, match="12 of 13 new or changed rows"):
        night(range(21), empty=27)


def test_losing_ten_items_passes_however_few_there_were(night):
    night(range(15))
    assert night(range(5)).status()["items"] == 5


def test_only_todays_export_needs_append(night):
    night(range(30))
    with pytest.raises(BadRunError, match="--append"):
        night(range(25, 60))
    status = night(range(25, 60), append=True).status()
    assert (status["items"], status["rows_in"], status["rows_out"]) == (60, 35, 35)


def test_only_new_rejects_count_and_only_against_new_rows(night):
    night(range(400), empty=20)
    assert night(range(401), empty=20).status()["rows_rejected"] == 20
    with pytest.raises(BadRunError, match=r"11 of 20 new or changed rows.*--max-rejected"):
        night(range(410), empty=31)


def test_an_input_of_only_rejects_writes_nothing(night, tmp_path):
    with pytest.raises(uc.InputError, match="All 5 rows"):
        night([], empty=5)
    assert not (tmp_path / "store").exists()


def test_more_clusters_than_distinct_items_gives_both_numbers(run, tmp_path):
    file = write_csv(tmp_path / "in.csv", text=texts([0, 1, 2] * 4))
    for clusters, found in ((5, 3), (13, 12)):
        with pytest.raises(uc.InputError, match=rf"(?s)(?=.*\b{clusters}\b)(?=.*\b{found}\b)"):
            run(file, features=Words(), clusters=clusters)
        assert not (tmp_path / "store").exists()
