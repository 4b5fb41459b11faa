import numpy as np
import pandas as pd
import pytest

import unsupervised_core as uc
from tests import needs
from tests.forgetting.evidence import holders
from tests.samples import by_id, texts, write_csv
from unsupervised_core.encoders.choice import PUBLISHED
from unsupervised_core.store.arrays import read_arrays

NO_COPIES = [
    ("move the money from savings to checking", "move the money from checking to savings"),
    ("the rose does need water and not soil", "the rose does not need water and soil"),
    ("the transfer of 12 pounds to account 50", "the transfer of 50 pounds to account 12"),
    ("my card ending in 4711 was stolen", "my card ending in 4712 was stolen"),
    ("my wallet was stolen at the bank", "my wallet was not stolen at the bank"),
]
COPY = {"kept": "Block my card, it was stolen.", "copy": "Please block my card, it was stolen"}
ROWS = {f"t{at}": text for at, text in enumerate(texts(range(90)))}
ROWS |= {f"pair-{at}": text for at, text in enumerate(np.ravel(NO_COPIES).tolist())} | COPY
ROWS |= {"private": "my zebra card was stolen", "flood-0": "no answer", "flood-1": "no answer"}


@pytest.fixture
def night(run, tmp_path):
    needs.model(PUBLISHED["minilm"])

    def night(rows, **job):
        file = write_csv(tmp_path / "in.csv", id=rows, text=rows.values())
        return run(file, **{"features": "distilled", "clusters": 3, "id_column": "id"} | job)

    return night


def test_a_distilled_store_marks_only_copies_keeps_its_fit_and_forgets(night, tmp_path):
    first = night(ROWS)
    dropped = {id for id, keep in by_id(first, "duplicates", "keep").items() if not keep}
    assert dropped == {"copy", "flood-1"}
    assert "on 5 held-out texts" in first.manifest.features.encoder.description
    assert not any("drifted" in it for it in first.manifest.counts.remarks)
    [hit] = first.search(text=ROWS["t7"], top=1).to_pylist()
    assert (hit["id"], hit["distance"]) == ("t7", pytest.approx(0, abs=1e-5))
    assert holders(["zebra"], tmp_path / "store/segments")

    uc.forget(tmp_path / "store", "private")
    assert holders(["zebra"], tmp_path / "store") == []
    arrays = read_arrays(first.files, uc.open(tmp_path / "store").manifest.features.encoder_arrays)
    assert (~arrays["vectors"].any(axis=1)).sum() == 1

    new = {f"n{at}": f"my violin cello flute and harp need the case {at}" for at in range(20)}
    second = night(ROWS | new, features="auto")
    assert second.status()["rows_embedded"] == 20
    [warning] = second.manifest.counts.remarks
    assert "drifted, so give --refit" in warning
    third = night(ROWS | new, features="auto", refit=True)
    assert (third.status()["rows_embedded"], third.manifest.counts.remarks) == (len(ROWS) + 19, {})


def test_the_sample_has_distinct_texts_from_all_parts(run, set_sizes, tmp_path):
    needs.model(PUBLISHED["minilm"])
    set_sizes(distillation_rows=(60, 60), read_task_bytes=1)
    rows = pd.DataFrame({"text": ["no answer"] * 900 + texts(range(100))})
    (folder := tmp_path / "in").mkdir()
    for part in range(4):
        rows[part::4].to_parquet(folder / f"{part}.parquet", index=False)
    encoder = run(folder, features="distilled").manifest.features.encoder
    assert "on 3 held-out texts" in encoder.description
    assert encoder.settings["agreement"] > 0.8
