from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from unsupervised_core.report import highlights
from unsupervised_core.store.files import Files


@pytest.fixture
def pick(tmp_path):
    """Spread columns over more files than one task reads, and pick from them."""

    def pick(function, *arguments, **columns):
        files, table = Files.at(tmp_path), pa.table(columns)
        parts = np.array_split(np.arange(len(table)), 70)
        stored = [files.write_table(f"{n}.parquet", table.take(it)) for n, it in enumerate(parts)]
        return function(files, stored, *arguments).compute(scheduler="sync").to_pydict()

    return pick


def test_the_strongest_outliers_and_the_farthest_new_items_are_picked(pick):
    scores, distances = np.random.default_rng(0).random((2, 1000))
    keys = np.arange(1000)
    found = pick(
        highlights.outliers_and_novel, 900, key=keys, distance=distances, outlier_score=scores
    )
    expected = {*np.argsort(-scores)[:60], *(900 + np.argsort(-distances[900:])[:24])}
    assert sorted(found["key"]) == sorted(expected)


def test_the_newest_images_with_each_defect_are_picked(pick):
    defects = [None, ["dark", "blank"], *[["dark"], []] * 100]
    found = pick(highlights.defective, key=np.arange(202), defects=defects)
    assert sorted(found["key"]) == [1, *range(154, 202, 2)]


def test_a_group_of_duplicates_is_counted_whole_and_led_by_the_item_to_keep(pick):
    groups = np.random.default_rng(0).permutation(np.repeat(np.arange(300), [400] + [2] * 299))
    kept = {group: key for key, group in enumerate(groups)}
    kinds = ["kept" if kept[group] == key else "exact" for key, group in enumerate(groups)]
    columns = {"key": np.arange(len(groups)), "kind": kinds, "distance": np.zeros(len(groups))}
    found = pick(highlights.duplicates, duplicate_group=groups, **columns)
    assert found["size"] == [400] * 6 + [2] * 2 * 199
    assert found["key"][0] == kept[0]


def test_rejects_are_counted_by_reason_and_the_first_rows_shown(pick):
    reasons = ["rare" if row % 100 == 0 else "common" for row in range(1000)]
    columns = {"source": ["a.csv"] * 1000, "row": np.arange(1000), "id": pa.nulls(1000, "string")}
    found = pick(highlights.rejects, reason=reasons, **columns)
    assert dict(zip(found["reason"], found["rows"], strict=True)) == Counter(reasons)
    assert found["row"] == [*range(1, 21), *range(0, 1000, 100)]
