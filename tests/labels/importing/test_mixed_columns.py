import pandas as pd
import pytest

import unsupervised_core as uc
from tests.queueing import labels_of
from tests.samples import Words, texts

CELLS = {"a": 1.234, "b": "cat", "c": "1.2340", "d": 7, "e": -0.125}
WRITTEN = {"a": "1.234", "b": "cat", "c": "1.2340", "d": "7", "e": "-0.125"}


@pytest.mark.parametrize("suffix", [".xlsx", ".jsonl"])
def test_a_number_among_words_is_the_label_as_written(run, tmp_path, suffix):
    frame = pd.DataFrame({"id": list(CELLS), "text": texts(range(5)), "tag": list(CELLS.values())})
    file = tmp_path / f"in{suffix}"
    if suffix == ".xlsx":
        frame.to_excel(file, index=False)
    else:
        frame.to_json(file, orient="records", lines=True)
    run(file, id_column="id", text_column="text", features=Words(), label_column="tag")
    assert labels_of(tmp_path / "store") == WRITTEN
    assert uc.import_labels(tmp_path / "store", file).unchanged == len(CELLS)
