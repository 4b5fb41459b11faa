import uuid

import pytest

import unsupervised_core as uc
from tests.samples import blobs, write_vectors


def test_a_plain_run_in_a_deployed_flow_refuses_the_workers_temporary_folder(
    run, tmp_path, monkeypatch
):
    vectors, folder = write_vectors(tmp_path / "in.parquet", blobs(9)[0]), tmp_path / "tmpa1prefect"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PREFECT__FLOW_RUN_ID", str(uuid.uuid4()))
    with pytest.raises(uc.InputError, match="store lies in a folder that Prefect deletes"):
        run(vectors, out="store")
    assert list(folder.iterdir()) == []
    assert run(vectors, out=tmp_path / "store", neighbors=0).status()["items"] == 9
