from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from unsupervised_core.clustering.kernels.id_matching import NEW, NOVEL
from unsupervised_core.clustering.tables import changes, record_changes
from unsupervised_core.store.files import Files
from unsupervised_core.store.workspace import Workspace


def test_each_kind_of_change_is_told_with_the_clusters_that_it_concerns():
    before = {0: 100, 1: 50, 2: 30, 3: 40, 4: 10}
    overlaps = [
        *([0, 0, 60], [5, 0, 40]),  # 0 splits
        *([1, 1, 50], [1, 2, 28], [1, 3, 2], [1, NEW, 4]),  # 2 joins 1, and 3 is all but deleted
        *([6, NOVEL, 18], [6, NEW, 2], [6, 2, 2]),
        [4, 4, 10],
    ]
    table = changes(before, np.array(overlaps), {0: 0, 1: 2.0, 4: 0, 5: 0, 6: 60.0})
    assert [tuple(row.values()) for row in table.to_pylist()] == [
        (6, "born", [2], 22, 0, 22, 20, 18, 3.0),
        (5, "split", [0], 40, 0, 40, 0, 0, None),
        (2, "merged", [1, 6], 30, 30, 0, 0, 0, None),
        (3, "retired", [1], 40, 40, 0, 0, 0, None),
        (1, "grew", [2, 3], 34, 50, 84, 4, 0, 0.5),
        (0, "shrank", [5], 40, 100, 60, 0, 0, None),
    ]


@pytest.mark.parametrize("limit", [{"size_history_runs": 3}, {"size_history_rows": 7}])
def test_sizes_keeps_the_latest_whole_runs(tmp_path, set_sizes, limit):
    set_sizes(**limit)
    first, last = Workspace.begin(Files.at(tmp_path)), None
    clusters = first.files.write_table("c.parquet", pa.table({"cluster": [0], "size": [1]}))
    for night in range(1, 6):
        overlaps = np.array([[0, 0, night], [1, NEW, 9]])
        tables = record_changes(replace(first, run=f"run{night}"), last, overlaps, None)
        last = SimpleNamespace(tables={**tables, "clusters": (clusters,)})
    sizes = first.files.read_table(last.tables["sizes"][0])
    assert sizes["run"].to_pylist() == ["run3", "run3", "run4", "run4", "run5", "run5"]
    assert sizes["size"].to_pylist() == [3, 9, 4, 9, 5, 9]


def test_one_stray_item_is_no_birth():
    overlaps = np.array([[0, 0, 50], [1, NOVEL, 1], [2, NOVEL, 5]])
    found = changes({0: 50}, overlaps, None).select(["cluster", "event"]).to_pydict()
    assert found == {"cluster": [2, 1], "event": ["born", "stray"]}
