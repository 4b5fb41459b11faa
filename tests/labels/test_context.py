import numpy as np
import pyarrow as pa

from unsupervised_core.labels.context import LabelSegment
from unsupervised_core.store.files import Files


def test_only_labels_in_train_that_neither_leak_nor_audit_are_learned(tmp_path):
    files = Files.at(tmp_path)
    tables = {
        "items": {"key": [10, 11, 12, 13, 14]},
        "labels": {"key": [14, 13, 12, 11], "label": list("abcd")},
        "splits": {"split": [*["train"] * 4, "test"], "leaks": [False, False, True, False, False]},
    }
    items, labels, splits = (
        files.write_table(f"{name}.parquet", pa.table(it)) for name, it in tables.items()
    )
    rows = LabelSegment(files, 0, items, items, items, labels, splits, np.array([13])).read_labels()
    assert rows.filter(rows["is_training"])["label"].to_pylist() == ["d"]
