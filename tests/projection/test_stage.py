from tests.samples import blobs, write_vectors
from unsupervised_core.pipeline import stages
from unsupervised_core.projection.stage import sketch


def test_the_report_gets_the_same_map_when_the_started_tasks_are_gone(run, tmp_path, monkeypatch):
    file = write_vectors(tmp_path / "in.parquet", blobs(30)[0], [f"v{at}" for at in range(30)])
    started = run(file, out=tmp_path / "started", report=True).table("map")

    monkeypatch.setattr(stages, "STAGES", tuple(it for it in stages.STAGES if it is not sketch))
    assert run(file, out=tmp_path / "afresh", report=True).table("map").equals(started)


def test_a_sample_stays_until_an_item_leaves(run, tmp_path, set_sizes):
    set_sizes(file_settle_seconds=0)
    vectors, ids = blobs(20_010, dims=2)[0].round(), [f"v{at}" for at in range(20_010)]
    (folder := tmp_path / "in").mkdir()
    write_vectors(folder / "a.parquet", vectors[:20_005], ids[:20_005])
    first = run(folder, report=True, neighbors=0).table("map")
    write_vectors(folder / "b.parquet", vectors[20_005:], ids[20_005:])
    assert run(folder, report=True, neighbors=0).table("map").equals(first)

    write_vectors(folder / "a.parquet", vectors[10:20_005], ids[10:20_005])
    assert set(run(folder, report=True, neighbors=0).table("map")["id"].to_pylist()) == set(
        ids[10:]
    )
