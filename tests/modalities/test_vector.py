import pyarrow.parquet as pq

import unsupervised_core as uc
from tests.samples import blobs, write_vectors


def test_an_export_has_the_given_vectors_and_not_the_encoders(run, tmp_path):
    class Halves:
        def encode(self, batch):
            return [vector[:4] / 2 for vector in batch]

    vectors, _ = blobs(30)
    run(write_vectors(tmp_path / "in.parquet", vectors), features=Halves())
    uc.split(tmp_path / "store")
    uc.open(tmp_path / "store").export("items", tmp_path / "out.parquet", with_input=True)
    assert pq.read_table(tmp_path / "out.parquet")["vector"].to_pylist() == vectors.tolist()
