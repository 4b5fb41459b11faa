"""What a test needs from outside the checkout. Without it a test skips, but in CI it fails."""

import os
import shutil
import sys
from importlib import import_module
from pathlib import Path

import pytest

__tracebackhide__ = True  # A skip is then listed under its test.

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("UNSUPERVISED_TEST_DATA", ROOT.parent / "shared" / "data"))


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def dataset(name):
    """The path of a real data set, such as `banking77/train.csv`."""
    if str(DATA) == "none":
        pytest.skip("UNSUPERVISED_TEST_DATA is none")
    if not (DATA / name).exists():
        missing(f"{name} is not in {DATA}; set UNSUPERVISED_TEST_DATA")
    return DATA / name


def model(repository):
    """The name of a Hugging Face model that is cached or within reach."""
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(repository, "config.json")
    except OSError as error:
        missing(f"{repository} cannot be downloaded: {type(error).__name__}")
    return repository


def program(name):
    """The path of a program, which may also be among the environment's own."""
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    folders = [Path(sys.executable).parent, ROOT / ".venv/tools/bin", os.environ["PATH"], *postgres]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return found or missing(f"{name} is not installed")


def library(name):
    """Import PyTorch or a library that comes with it."""
    try:
        import_module("torch").set_num_threads(1)
        return import_module(name)
    except ImportError as error:
        missing(f"{error.name} is not installed; it comes with `make .venv/.reference`")
