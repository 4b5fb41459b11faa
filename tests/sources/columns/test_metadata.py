import numpy as np
import pyarrow as pa
import pytest

import unsupervised_core as uc
from tests.samples import texts, write_csv, write_pictures
from unsupervised_core import sources
from unsupervised_core.sources.columns.dates import parse_days
from unsupervised_core.types import Column

DAYS = [f"2024-01-{it:02}" for it in range(1, 31)]
DAY = int(np.datetime64("2024-01-31").astype(int))


def detect(inputs, previous=None, **settings):
    job = uc.Job(inputs=inputs, out="store", **settings)
    return sources.detect(sources.open_inputs(job), job, previous)


def beside_texts(folder, **columns):
    return write_csv(folder / "in.csv", text=texts(range(30)), **columns)


@pytest.mark.parametrize(
    ("columns", "job", "found"),
    [
        ({"updated_at": DAYS, "shipped": DAYS, "created_at": DAYS}, {}, "created_at"),
        ({"date_of_birth": DAYS, "loaded_at": DAYS}, {}, None),
        ({"when": DAYS[:1] * 30}, {}, "when"),
        ({"created_utc": range(1_700_000_000, 1_700_003_000, 100)}, {}, "created_utc"),
        ({"post_id": range(1_700_000_000, 1_700_003_000, 100)}, {"id_column": ""}, None),
        ({"date": range(20240101, 20240131)}, {}, "date"),
        ({"date": DAYS}, {"exclude": "date"}, None),
        ({"date": DAYS}, {"time_column": ""}, None),
        ({"date": DAYS, "Closed": DAYS}, {"time_column": "closed"}, "Closed"),
    ],
)
def test_the_time_column_is_the_one_that_says_when_an_item_happened(tmp_path, columns, job, found):
    column = detect(beside_texts(tmp_path, **columns), **job).time_column
    assert (column and column.name) == found


def test_unclear_dates_fail_only_the_job_that_names_them_and_a_known_order_lasts(tmp_path):
    known = detect(beside_texts(tmp_path, day=["13/02/2024"] * 30))
    file = beside_texts(tmp_path, day=["01/03/2024"] * 30)
    assert detect(file, known).time_column.date_order == "dmy"
    assert detect(file).time_column is None
    assert "--date-order" in " ".join(detect(file).notes)
    with pytest.raises(uc.InputError, match="--date-order"):
        detect(file, time_column="day")


@pytest.mark.parametrize(("name", "cause"), [("dat", 'mean "date"'), ("text", "holds no dates")])
def test_a_wrong_time_column_is_refused(tmp_path, name, cause):
    with pytest.raises(uc.InputError, match=cause):
        detect(beside_texts(tmp_path, date=DAYS), time_column=name)


def test_a_named_time_column_is_no_feature_of_a_table(tmp_path):
    file = write_csv(tmp_path / "in.csv", x=np.arange(30) % 7, y=np.arange(30) % 4, day=DAYS)
    assert [it.name for it in detect(file, time_column="day").columns] == ["x", "y"]


def test_numbers_and_categories_are_profiled_but_nothing_excluded_or_unique(tmp_path):
    few, mails = ["a", "b"] * 15, [f"{it}@x.test" for it in texts(range(30))]
    columns = {"channel": few, "secret": few, "answer": few, "mail": mails, "created": DAYS}
    file = beside_texts(tmp_path, price=np.arange(30) % 7 + 0.5, **columns)
    job = {"text_column": "text", "label_column": "answer"}
    layout = detect(file, exclude="secret", **job)
    assert [(it.name, it.role) for it in layout.profiled] == [
        ("price", "number"),
        ("channel", "category"),
    ]
    assert [it.name for it in detect(file, layout, exclude="PRICE", **job).profiled] == ["channel"]


def test_folders_give_files_their_time_and_their_categories(tmp_path):
    (folder := tmp_path / "date=2024-01-31/camera=north").mkdir(parents=True)
    write_pictures(folder, 2)
    layout = detect(tmp_path)
    assert (layout.time_column.name, [it.name for it in layout.profiled]) == ("date", ["camera"])
    assert detect(tmp_path, exclude="camera").profiled == ()


@pytest.mark.parametrize(
    ("cell", "role"),
    [
        ("2024-01-31 23:59:59.5", "date"),
        ("2024-02-01T00:30:00+01:00", "date"),
        ("31/01/2024 11:15 PM", "date"),
        ("Tue, 30 Jan 2024 23:00:00 -0500", "date"),
        (np.datetime64("2024-01-31T12", "ns"), "date"),
        (DAY * 86_400 + 5, "number"),
        (str((DAY * 86_400 + 5) * 10**3), "number"),
        ((DAY * 86_400 + 5) * 10**9, "number"),
    ],
)
def test_a_time_in_any_form_gives_its_day_in_utc(cell, role):
    days = parse_days(pa.array([cell, None]), Column("when", role))
    assert (days[0], np.isnan(days[1])) == (DAY, True)


def test_a_cell_that_is_no_real_date_has_no_day():
    assert np.isnan(parse_days(pa.array(["soon", "9999-12-31", ""]), Column("when", "date"))).all()
