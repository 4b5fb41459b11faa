import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.brute_force import check_graph, mixture
from unsupervised_core.neighbors.records import StoredIndex
from unsupervised_core.store.arrays import to_column


def test_a_later_run_updates_the_lists_and_other_settings_build_them_anew(run, tmp_path):
    X, file = mixture(6600, 16), tmp_path / "rows.parquet"

    def night(X, names, **job):
        pq.write_table(pa.table({"id": names.astype(str), "vector": to_column(X)}), file)
        results = run(file, id_column="id", **job)
        table = results.table("neighbors").to_pydict()
        order = np.argsort(np.array(table["id"], int))
        positions = np.searchsorted(names, np.array(table["neighbor_ids"], int))[order]
        distances = np.array(table["distances"], np.float32)[order]
        assert check_graph(X, distances, positions, k=job.get("neighbors", 10)) >= 0.95
        assert results.manifest.counts.recall >= 0.95
        return results.manifest.section(StoredIndex).updates

    assert night(X[:6500], np.arange(6500)) == 0
    X[100:105] += 1
    assert night(X[5:6550], np.arange(5, 6550)) == 1
    assert night(X[20:], np.arange(20, 6600), neighbors=5) == 0
