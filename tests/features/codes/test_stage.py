import numpy as np
import pytest

import unsupervised_core as uc
from tests.samples import blobs, by_id, write_vectors


@pytest.mark.parametrize("method", ["pca", "autoencoder", "rbm"])
def test_a_code_is_applied_unchanged_to_later_items_and_queries(run, tmp_path, method):
    vectors, truth = blobs(330, dims=12)
    job = {"reduce": method, "dims": 4, "clusters": 3}
    first = run(write_vectors(tmp_path / "in.parquet", vectors[:300]), **job)
    second = run(write_vectors(tmp_path / "in.parquet", vectors), **job)

    codes = by_id(second, "features", "vector")
    assert len(codes["v329"]) == 4
    assert by_id(first, "features", "vector").items() < codes.items()
    clusters = by_id(second, "items", "cluster")
    assert len({(clusters[f"v{n}"], group) for n, group in enumerate(truth)}) == 3
    [hit] = second.search(vector=vectors[329], top=1).to_pylist()
    assert hit["distance"] == pytest.approx(0, abs=1e-4)
    assert hit["cluster"] == clusters["v329"]


def test_each_item_has_the_error_that_pca_leaves(run, tmp_path):
    vectors, _ = blobs(200, dims=6)
    results = run(write_vectors(tmp_path / "in.parquet", vectors), reduce="pca", dims=2)

    centred = vectors - vectors.mean(0, np.float64)
    rest = centred @ np.linalg.svd(centred)[2][2:].T
    errors = results.table("items")["reconstruction_error"].to_numpy()
    assert errors == pytest.approx(np.square(rest).sum(1) / 6, rel=1e-2, abs=1e-4)


def test_changing_the_code_embeds_nothing_again(run, tmp_path):
    vectors, _ = blobs(100)
    file = write_vectors(tmp_path / "in.parquet", vectors)
    run(file, reduce="pca", dims=2)
    for job, dims in (({"reduce": "pca", "dims": 3}, 3), ({}, 8)):
        results = run(file, **job)
        assert (results.status()["rows_embedded"], results.status()["dims"]) == (0, dims)
    assert results.table("features")["vector"].to_pylist() == vectors.tolist()


def test_more_components_than_numbers_is_refused(run, tmp_path):
    with pytest.raises(uc.InputError, match="at most 8 components, not 9"):
        run(write_vectors(tmp_path / "in.parquet", blobs(50)[0]), reduce="pca", dims=9)
