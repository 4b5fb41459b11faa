import os
import time

import fsspec
import pytest

import unsupervised_core as uc
from tests.samples import Words, by_id, texts, write_csv, write_pictures
from unsupervised_core.errors import BadRunError
from unsupervised_core.pipeline.run import Run

NOBODY = "tcp://127.0.0.1:0"  # no port: a run that asks for workers fails


@pytest.fixture
def settled(set_sizes):
    """Trust the times of files that were written a moment ago."""
    set_sizes(file_settle_seconds=0)


def test_an_unchanged_night_commits_the_same_tables_without_workers(run, tmp_path, settled):
    file = write_csv(tmp_path / "in.csv", text=[*texts(range(30)), ""], tag=range(31))
    first = run(file, features=Words())
    second = run(file, features=Words(), scheduler=NOBODY)

    status = second.status()
    assert status["commit"] == 2
    assert (status["rows_in"], status["rows_out"], status["rows_rejected"]) == (31, 30, 1)
    assert (status["rows_embedded"], status["rows_reused"], status["items_new"]) == (0, 30, 0)
    assert status["changed"] == first.status()["started"]
    assert len(second.table("changes")) == 0
    for name in ("items", "clusters", "neighbors", "rejects"):
        assert second.table(name).equals(first.table(name))
    assert len(run(file, features=Words(), clusters=3).table("clusters")) == 3


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(run, tmp_path, settled):
    file = write_csv(tmp_path / "in.csv", id="abcd", text=texts([1, 2, 3, 4]))
    before = file.stat()
    run(file, features=Words(), id_column="id")
    write_csv(file, id="abcd", text=texts([1, 2, 3, 7]))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    assert run(file, features=Words(), id_column="id").status()["items_edited"] == 1


def test_a_file_that_may_still_change_unseen_is_read_again(run, tmp_path, set_sizes):
    set_sizes(file_settle_seconds=3600)
    file = write_csv(tmp_path / "in.csv", text=texts(range(9)))
    run(file, features=Words())
    assert "read" in run(file, features=Words()).status()["seconds"]


def test_an_image_is_read_again_although_the_table_that_names_it_is_not(run, tmp_path, settled):
    folder = write_pictures(tmp_path / "photos", 5)
    file = write_csv(folder / "list.csv", id="abcd", photo=[f"{n}.png" for n in range(4)])
    job = {"features": "pixels", "image_column": "photo", "id_column": "id"}
    run(file, **job)
    (folder / "4.png").replace(folder / "0.png")
    assert run(file, **job).status()["rows_embedded"] == 1


def test_only_new_images_of_an_s3_prefix_are_downloaded(run, tmp_path, bucket, s3_requests):
    s3, folder = fsspec.filesystem("s3"), write_pictures(tmp_path / "photos", 13)

    def night(*numbers):
        for number in numbers:
            s3.put_file(folder / f"{number}.png", f"{bucket}/photos/{number}.png")
        s3_requests.clear()
        results = run(f"{bucket}/photos", features="pixels", report=True)
        gets = [path for method, path in s3_requests if method == "GET"]
        assert any(path.rstrip("/").endswith(bucket[5:]) for path in gets), "it was listed"
        return results, {path.rpartition("/")[2] for path in gets if path.endswith(".png")}

    assert len(night(*range(12))[1]) == 12
    assert night()[1] == set()
    results, fetched = night(12)
    assert fetched == {"12.png"}
    assert len(by_id(results, "items", "cluster")) == 13


@pytest.mark.parametrize("rewritten", [False, True])
def test_an_input_that_stopped_changing_fails_the_job(run, tmp_path, settled, rewritten):
    file = write_csv(tmp_path / "in.csv", text=texts(range(9)))
    job = {"features": Words(), "max_unchanged_days": 0.1 / 86_400}
    first = run(file, **job)
    time.sleep(0.1)
    if rewritten:
        write_csv(file, text=texts(reversed(range(9))))
    with pytest.raises(BadRunError, match=r"No item has changed since.*--max-unchanged-days"):
        run(file, **job)
    assert uc.open(tmp_path / "store").commit.run == first.commit.run
    assert run(write_csv(file, text=texts(range(10))), **job).status()["items_new"] == 1


def test_an_image_that_could_not_be_fetched_is_tried_again(scheduler, tmp_path, settled):
    folder = write_pictures(tmp_path / "photos", 6)
    job = {"features": "pixels", "clusters": 2, "report": False, "scheduler": scheduler}
    job = uc.Job(inputs=folder, out=tmp_path / "store", **job)

    def unmounted_while_embedding(stage, context, state):
        if stage.__name__ != "features":
            return stage(context, state)
        (folder / "0.png").unlink()
        try:
            return stage(context, state)
        finally:
            (folder / "0.png").symlink_to(tmp_path / "elsewhere.png")

    # Moving a link leaves the times of its target, and so its stamp, as they are.
    (folder / "0.png").rename(tmp_path / "elsewhere.png")
    (folder / "0.png").symlink_to(tmp_path / "elsewhere.png")
    with Run(job) as first:
        assert first.execute(unmounted_while_embedding).status()["rows_rejected"] == 1
    assert uc.run(job).status()["rows_out"] == 6


def test_the_page_of_an_unchanged_night_has_the_names_given_since(run, tmp_path, settled):
    job = {"inputs": write_csv(tmp_path / "in.csv", text=texts(range(9))), "features": Words()}
    run(**job, report=True).name(0, "Gardening")
    second = run(**job, report=True, scheduler=NOBODY)
    assert (
        "Gardening"
        in second.files.read_table(second.manifest.tables["clusters"][0])["name"].to_pylist()
    )
    assert str(second.report()) == second.status()["report"]
