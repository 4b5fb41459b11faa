import unsupervised_core as uc
from tests import queueing
from tests.queueing import give, labels_of, rows_of

LABELS = {"007": "+", "7": "-", "1e5": "+/-", "NA": "--", "2024-01-02": "'+"}


def test_signs_are_exported_as_written_and_come_back(once, scheduler, tmp_path):
    store, other = (queueing.awkward_store(once, scheduler, tmp_path / it) for it in "ab")
    give(store, LABELS | {"Żółć": "-2+3"})
    assert labels_of(store) == LABELS | {"Żółć": "-2+3"}
    uc.open(store).export("labels", file := tmp_path / "out.csv", with_input=True)
    written = {it["id"]: it["label"] for it in rows_of(file)}
    assert written == LABELS | {"2024-01-02": "''+", "Żółć": "'-2+3"}
    uc.import_labels(other, file)
    assert labels_of(other) == labels_of(store)
