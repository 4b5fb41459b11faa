import numpy as np
import pyarrow as pa

from unsupervised_core.labels.predict.tasks.label_counts import Course, Sheet, read_labels
from unsupervised_core.store.files import Files


def test_only_labels_in_train_that_neither_leak_nor_audit_are_learned(tmp_path):
    files = Files.at(tmp_path)
    tables = {
        "features": {"key": [10, 11, 12, 13, 14]},
        "labels": {"key": [14, 13, 12, 11], "label": list("abcd")},
        "splits": {"split": [*["train"] * 4, "test"], "leaks": [False, False, True, False, False]},
    }
    sheet = Sheet(0, *(files.write_table(f"{n}.parquet", pa.table(it)) for n, it in tables.items()))
    rows = read_labels(Course(files, "scratch", "euclidean", 1, 0, np.array([13]), 0), sheet)
    assert rows.filter(rows["taught"])["label"].to_pylist() == ["d"]
