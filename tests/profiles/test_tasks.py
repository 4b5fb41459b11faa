import numpy as np
import pyarrow as pa
import pytest

from unsupervised_core.profiles.tasks import profile
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Segment
from unsupervised_core.types import Column


def profiled(folder, clusters, columns, *segments):
    """Each segment is a dict of input columns, and they have equally many rows."""
    files, listed, items = Files.at(folder), [], []
    for at, keys in enumerate(np.split(np.arange(len(clusters)), len(segments))):
        cells = {f"input.{name}": it for name, it in segments[at].items()}
        content = files.write_table(f"{at}.parquet", pa.table({"key": keys, **cells}))
        listed.append(Segment(content, content, content, (keys[0], keys[-1])))
        rows = pa.table({"key": keys, "cluster": np.asarray(clusters)[keys]})
        items.append(files.write_table(f"items-{at}.parquet", rows))
    sizes = pa.table(np.unique(clusters, return_counts=True), ["cluster", "size"])
    return profile(files, columns, sizes, listed, items).compute(scheduler="sync").to_pandas()


def test_a_sample_takes_a_small_cluster_whole_and_weighs_the_others(tmp_path, set_sizes):
    set_sizes(profile_cells=2000)
    clusters = np.repeat([3, 8], [20_000, 100])
    plan = np.where((clusters == 8) | (np.arange(len(clusters)) % 10 == 0), "gold", "free")
    top = profiled(tmp_path, clusters, [Column("plan", "category")], {"plan": plan})
    [row] = top[top.distinctive].to_dict("records")
    assert (row["cluster"], row["value"], row["share"]) == (8, "gold", 1)
    assert row["overall_share"] == pytest.approx(np.mean(plan == "gold"), abs=0.02)


def test_spellings_gaps_flags_and_columns_that_a_segment_lacks(tmp_path):
    columns = [Column("city", "category"), Column("paid", "number"), Column("kg", "number", ",")]
    first = {"City": ["Paris", "PARIS ", "Paris", "NA"], "paid": ["1", "1", "0", "n/a"]}
    second = {"city": [None] * 4, "paid": [0] * 4, "kg": ["1,5", "2,5", "4,5", "heavy"]}
    found = profiled(tmp_path, [0] * 4 + [1] * 4, columns, first, second)
    found = found.astype(object).where(found.notna(), -1)
    assert found[["cluster", "column", "value", "share", "median"]].to_numpy().tolist() == [
        [0, "city", "Paris", 0.75, -1],
        [0, "paid", "1", 0.5, -1],
        [0, "paid", "0", 0.25, -1],
        [1, "paid", "0", 1, -1],
        [1, "kg", -1, -1, 2.5],
    ]


def test_columns_of_noise_set_hardly_any_cluster_apart(tmp_path):
    random = np.random.default_rng(0)
    cells = {f"c{n}": random.zipf(1.5, 9000).clip(max=n).astype(str) for n in (2, 10, 300)}
    cells |= {"x": random.lognormal(size=9000)}
    columns = [Column(it, "number" if it == "x" else "category") for it in cells]
    found = profiled(tmp_path, random.zipf(1.1, 9000) % 400, columns, cells)
    assert found[found.distinctive].cluster.nunique() <= 4
