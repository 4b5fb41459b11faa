from tests.samples import blobs, write_vectors
from unsupervised_core.pipeline import stages
from unsupervised_core.projection.stage import sketch


def test_the_report_gets_the_same_map_when_the_started_tasks_are_gone(run, tmp_path, monkeypatch):
    file = write_vectors(tmp_path / "in.parquet", blobs(30)[0], [f"v{at}" for at in range(30)])
    started = run(file, out=tmp_path / "started", report=True).table("map")

    monkeypatch.setattr(stages, "STAGES", tuple(it for it in stages.STAGES if it is not sketch))
    assert run(file, out=tmp_path / "afresh", report=True).table("map").equals(started)
