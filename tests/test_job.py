from pathlib import Path

import pytest

import unsupervised_core as uc


def test_one_path_stands_for_a_list_of_one():
    job = uc.Job(inputs=Path("a.csv"), out=Path("store"), clusters=3, text_column="body")
    assert (job.inputs, job.out, job.text_column) == (("a.csv",), "store", ("body",))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"clusters": "many"},
            "--clusters cannot be 'many'. It should be a valid integer, or auto",
        ),
        ({"clusters": 0}, "--clusters cannot be 0"),
        ({"clusters": 2, "method": "dbscan"}, "'kmeans' or 'competitive'"),
        ({"clusters": 2, "neighbours": 5}, 'Did you mean "neighbors"'),
        ({"clusters": 2, "dims": 5}, "needs --reduce"),
        ({"clusters": 2, "workers": 2, "scheduler": "tcp://127.0.0.1:1"}, "local cluster"),
    ],
)
def test_a_wrong_setting_is_named_by_its_flag(settings, message):
    with pytest.raises(uc.InputError, match=message):
        uc.Job(inputs=["a.csv"], out="store", **settings)


def test_a_job_file_starts_its_paths_at_its_own_folder_and_yields_to_flags(tmp_path):
    file = tmp_path / "job.toml"
    file.write_text(
        'inputs = ["a.csv", "s3://b/c"]\nout = "store"\nclusters = 5\nid-column = "n"\n',
        encoding="utf-8-sig",
    )
    job = uc.Job.from_file(file, clusters=7)
    assert job.inputs == (str(tmp_path / "a.csv"), "s3://b/c")
    assert (job.out, job.clusters, job.id_column) == (str(tmp_path / "store"), 7, "n")


def test_a_broken_job_file_is_refused_with_its_line(tmp_path):
    (tmp_path / "job.toml").write_text("clusters = 5\nout = store\n")
    with pytest.raises(uc.InputError, match="line 2"):
        uc.Job.from_file(tmp_path / "job.toml")


def test_what_is_recorded_of_a_job_has_no_secret():
    inputs = ["https://bob:hunter2@example.org/a.csv?sig=abc", "s3://bucket/day-?/a@b.csv"]
    recorded = uc.Job(inputs=inputs, out="store", clusters=2).recorded()
    assert recorded["inputs"] == ["https://example.org/a.csv", inputs[1]]


def test_a_teachers_folder_starts_at_the_job_file(tmp_path):
    (tmp_path / "model").mkdir()
    (file := tmp_path / "job.toml").write_text('inputs="a"\nout="b"\nfeatures="distilled:./model"')
    assert uc.Job.from_file(file).features == f"distilled:{tmp_path / 'model'}"
