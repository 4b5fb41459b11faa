"""What is built from the checkout. `environments.py` installs it with its libraries."""

import sysconfig
import tarfile
import zipfile

import pytest

from tests.install.environment import Environment, copy_kernels
from tests.samples import blobs, write_vectors

pytestmark = pytest.mark.slow

INSTALLED_AS = {"unsupervised_core": "unsupervised_core", "flows": "unsupervised_flows"}


def test_the_wheel_holds_every_file_of_the_source_and_no_other(source, wheel):
    expected = {
        f"{package}/{file.relative_to(source / folder)}"
        for folder, package in INSTALLED_AS.items()
        for file in (source / folder).rglob("*")
        if file.is_file()
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_the_source_archive_holds_no_part_of_the_tests_or_the_deployment(wheel):
    [file] = wheel.parent.glob("*.tar.gz")
    with tarfile.open(file) as archive:
        folders = {it.name.split("/")[1] for it in archive if it.isdir() and "/" in it.name}
    assert folders == {*INSTALLED_AS, "unsupervised.egg-info"}


def test_the_installed_wheel_runs_a_job_beside_a_flows_folder(wheel, tmp_path):
    environment = Environment(tmp_path)
    environment.install("--no-deps", wheel)
    # This lends the tests' libraries, but not the checkout, which only another .pth file reaches.
    (environment.libraries / "lent.pth").write_text(sysconfig.get_path("purelib"))
    copy_kernels(environment.libraries / "unsupervised_core")

    write_vectors(environment.folder / "in.parquet", blobs(30)[0])
    job = ["in.parquet", "--out", "store", "--clusters", 3, "--workers", 1, "--no-prefect"]
    assert "30 items in 3 clusters" in environment.run("run", *job).stdout
    assert "30 vectors in 3" in (environment.folder / "store/latest/report.html").read_text()
