"""Installs into empty environments: `make test-installs`. They are too slow for every change."""

import io
import json
import os
import re
import shlex
import shutil
from contextlib import contextmanager

import pandas as pd
import pytest
from PIL import Image

from tests import needs
from tests.install.environment import Environment, call, copy_kernels, uv
from tests.samples import blobs, texts, write_csv, write_pictures, write_vectors

# A version for uv to find or fetch, or the path of an interpreter.
NEWEST = os.environ.get("UNSUPERVISED_TEST_PYTHON", "3.14")


def use(environment, **variables):
    """Do what a new user does."""

    def run(*arguments):
        return environment.run(*arguments, **variables).stdout

    assert "1,797 items" in run("demo")
    write_pictures(environment.folder / "photos", 12)
    write_csv(environment.folder / "questions.csv", text=texts(range(60)))
    for name, features, rows in ("photos", "dinov2", 12), ("questions.csv", "minilm", 60):
        run("run", name, "--out", features, "--no-prefect")
        status = json.loads(run("status", features, "--json"))
        assert (status["features"], status["rows_out"]) == (features, rows)
    assert "rose" in run("search", "minilm", "--text", "flowers in a garden", "--top", 1)

    queue, exported = environment.folder / "queue.csv", environment.folder / "items.csv"
    run("label", "pick", "minilm", "--budget", 9, "--to", queue)
    picked = pd.read_csv(queue)
    picked.assign(label=picked.text.str.split().str[0]).to_csv(queue, index=False)
    run("label", "import", "minilm", queue)
    run("label", "predict", "minilm")
    run("split", "minilm")
    run("export", "minilm", "predictions", "--to", exported, "--with-input")
    train = pd.read_csv(exported).query("split == 'train'")
    assert len(train) >= 40
    assert train.label.tolist() == train.text.str.split().str[0].tolist()
    use_the_app(environment, **variables)


def use_the_app(environment, **variables):
    """On the store of photos that `use` has made."""
    assets = [
        file
        for package in ("report", "explore")
        for file in (needs.ROOT / "unsupervised_core" / package / "page").iterdir()
        if file.suffix in (".js", ".css")
    ]
    assert len(assets) >= 20
    with environment.explore("dinov2", **variables) as app:
        status, page = app.request("/")
        assert status == 200
        assert [it.name for it in assets if it.read_text("utf-8") not in page.decode()] == []
        assert sorted(app.ids()) == sorted(it.name for it in environment.folder.glob("photos/*"))
        key = app("find", query={}, start=0, count=1)["rows"][0]["key"]
        assert Image.open(io.BytesIO(app.request(f"/picture/{key}/64")[1])).format == "WEBP"
        assert app("save", labels=[{"key": key, "label": "first"}])["refused"] == []
        app("audit", size=3)  # The app's child process draws it.
    status = json.loads(environment.run("status", "dinov2", "--json", **variables).stdout)
    assert (status["labels"], "audits" in status["tables"]) == (1, True)


@contextmanager
def read_only(folder):
    """Permissions would not stop root."""
    if os.geteuid():
        needs.missing("a read-only mount needs root")
    call("mount", "--bind", "-o", "ro", folder, folder)
    try:
        yield
    finally:
        call("umount", "--lazy", folder)


def add_what_is_missing(environment, job):
    """Run the command that the job's error names."""
    [*_, error] = environment.run("run", *job, status=2).stderr.splitlines()
    command = shlex.split(re.search(r"(\S+ -m|uv) pip install .*", error)[0])
    call(needs.program(command[0]), *command[1:], cwd=environment.folder)


def test_the_built_wheel(wheel, tmp_path):
    environment = Environment(tmp_path)
    environment.install(wheel)
    copy_kernels(environment.libraries / "unsupervised_core")
    use(environment)


def test_a_git_url_with_pip_read_only_and_then_with_s3(source, tmp_path, bucket):
    environment = Environment(tmp_path, pip=True)
    call(environment.python, "-m", "pip", "install", f"git+{source.as_uri()}")
    cache = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}
    with read_only(environment.root):
        use(environment, **cache)
    assert any((tmp_path / "cache").rglob("*.nbc"))

    write_vectors(environment.folder / "in.parquet", blobs(30)[0])
    job = ["in.parquet", "--out", f"{bucket}/store", "--no-prefect"]
    add_what_is_missing(environment, job)
    assert "30 items" in environment.run("run", *job, **cache).stdout


def test_the_torch_extra_is_what_the_error_names(wheel, tmp_path):
    environment = Environment(tmp_path)
    environment.install(wheel)
    copy_kernels(environment.libraries / "unsupervised_core")

    write_pictures(environment.folder / "photos", 6)
    job = ["photos", "--out", "store", "--features", needs.model("timm/resnet18.a1_in1k")]
    job += ["--workers", 1, "--no-prefect"]
    add_what_is_missing(environment, job)
    installed = environment.versions()
    environment.install(f"{wheel}[torch]")
    assert environment.versions() == installed
    assert "6 items" in environment.run("run", *job).stdout


@pytest.fixture(scope="module", params=["lowest", "newest"])
def extreme(request, source, tmp_path_factory):
    """A copy of the source, installed with the lowest bounds or on the newest Python."""
    folder = tmp_path_factory.mktemp(request.param)
    copy = shutil.copytree(source, folder / "source")
    copy_kernels(copy / "unsupervised_core")
    if request.param == "lowest":
        environment, resolution = Environment(folder), "--resolution=lowest-direct"
    else:
        environment, resolution = Environment(folder, NEWEST), "--resolution=highest"
    environment.install(resolution, "--requirement", copy / "pyproject.toml", "--extra", "s3")
    environment.install("--no-deps", "--editable", copy)
    return environment, copy


def test_the_jobs_run(extreme):
    use(extreme[0])


def test_the_quick_tests_pass(extreme, tmp_path):
    environment, source = extreme
    kept = tmp_path / "kept.txt"  # The tests' own tools must move no library.
    kept.write_text("\n".join(it for it in environment.versions() if "==" in it))
    environment.install("--constraint", kept, "--group", f"{source}/pyproject.toml:dev")
    make = ["make", "--assume-old=.venv/.dev", "test-quick", f"BIN={environment.root}/bin"]
    print(call(*make, "ARGS=--quiet", cwd=source))


def test_the_lowest_bounds_of_every_extra_resolve(source):
    uv("pip", "compile", "--resolution=lowest-direct", "--all-extras", source / "pyproject.toml")
