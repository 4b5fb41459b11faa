from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import unsupervised_core as uc
from tests.labelled import give
from tests.samples import blobs, by_id, write_pictures, write_vectors
from tests.topics import COPIES, ROWS, topics
from unsupervised_core.sampling import tasks
from unsupervised_flows.cli import cli


@pytest.fixture
def store(once, scheduler, tmp_path):
    return topics(once, scheduler, tmp_path)


def sampled(store, size, **options):
    count = uc.open(store).sample(size, path := store.parent / "sample.parquet", **options)
    rows = pd.read_parquet(path)
    assert len(rows) == count == rows["id"].nunique()
    return rows


def counts(column):
    return sorted(column.value_counts(dropna=False))


def test_clusters_give_equally_until_they_run_out_and_rows_have_their_input(store, tmp_path):
    to = tmp_path / "sample.csv"
    done = CliRunner().invoke(cli, ["sample", str(store), "--size", "60", "--to", str(to)])
    rows = pd.read_csv(to, dtype=dict.fromkeys(ROWS, str), keep_default_na=False)

    assert list(rows) == ["id", "cluster", "theme", "text", "channel", "Star Rating", "source"]
    assert counts(rows["cluster"]) == [10, 25, 25]
    assert rows[list(ROWS)].to_numpy().tolist() == ROWS[ROWS["id"].isin(rows["id"])].values.tolist()
    for column in "cluster", "theme":
        assert list(rows[column]) == list(rows["id"].map(by_id(uc.open(store), "items", column)))
    assert "Drew 10 to 25 from each of 3 groups by cluster.\nWrote 60 rows" in done.output


def test_groups_may_be_themes_columns_expressions_or_labels(store):
    assert counts(sampled(store, 16, by="theme")["theme"]) == [8, 8]
    assert counts(sampled(store, 20, by="star rating")["Star Rating"]) == [4] * 5
    rows = sampled(store, 30, by='"Star Rating" > 2', where="source = 'web'")
    assert counts(rows["Star Rating"].replace({"10": "3", "2": "1"})) == [10, 10, 10]
    assert set(rows["source"]) == {"web"}
    assert len(sampled(store, 7, by="text")) == 7
    give(store, {f"t{n}": "common" if n > 2 else "rare" for n in range(40)})
    assert counts(sampled(store, 10, by="label")["label"]) == [3, 7]


def test_a_sample_has_no_copies_and_says_when_it_falls_short(store):
    rows = sampled(store, 1000, say=(notes := []).append)
    assert set(rows["id"]) == set(ROWS["id"]) - set(COPIES)
    assert "only 270 items" in notes[-1]
    assert list(sampled(store, 5, where="false")) == list(rows)


def test_the_seed_alone_decides_the_sample(store, scheduler, set_sizes, monkeypatch):
    set_sizes(sample_block_rows=16)
    rows = sampled(store, 24)
    assert counts(rows["cluster"]) == [8, 8, 8]
    monkeypatch.setattr(tasks, "chunk_rows", lambda dims: 50)
    assert sampled(store, 24, scheduler=scheduler).equals(rows)
    assert not sampled(store, 24, seed=1).equals(rows)


def test_wrong_requests_name_the_remedy(store):
    for options, message in [
        ({"size": 0}, "--size cannot be 0"),
        ({"by": "label"}, "label import"),
        ({"by": "chanel"}, '--by cannot be evaluated.*"channel"'),
        ({"where": "channel = 3"}, "--where cannot be evaluated"),
    ]:
        with pytest.raises(uc.InputError, match=message):
            sampled(store, **{"size": 5} | options)


def test_small_groups_within_a_cluster_are_found_from_few_vectors(run, tmp_path, monkeypatch):
    vectors, groups = blobs(2400, groups=6)
    is_kept = (groups == 0) | (np.arange(2400) < 500)  # of 400, and five of about 83
    vectors, groups, read = vectors[is_kept], groups[is_kept], []
    run(write_vectors(tmp_path / "v.parquet", vectors), clusters=1, neighbors=0, metric="euclidean")

    def recording(files, file, positions, read_vectors=tasks.read_vectors):
        read.extend(positions)
        return read_vectors(files, file, positions)

    monkeypatch.setattr(tasks, "read_vectors", recording)
    rows = sampled(tmp_path / "store", 6)
    numbers = [int(it[1:]) for it in rows["id"]]
    assert sorted(groups[numbers]) == [0, 1, 2, 3, 4, 5]  # Fewer than 1 in 100 random samples do.
    assert np.array_equal(np.stack(rows["vector"]), vectors[numbers])
    assert len(read) == 48
    with pytest.raises(uc.InputError, match="--themes"):
        sampled(tmp_path / "store", 6, by="theme")


def test_a_sample_of_images_has_those_that_are_still_there(run, tmp_path):
    run(folder := write_pictures(tmp_path / "in", 5), features="pixels", neighbors=0)
    (folder / "3.png").unlink()
    rows = sampled(tmp_path / "store", 5, where="'tiny' in defects", say=(notes := []).append)
    assert {Path(it["path"]) for it in rows["image"]} == set(folder.iterdir())
    assert notes[-1] == "Left out: 1 whose image is gone or has changed."
