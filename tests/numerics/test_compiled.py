import os
import subprocess
import sys

import pytest

PROGRAM = """
from unsupervised_core.numerics.compiled import kernel

@kernel
def double(x):
    return 2 * x

print(double(21), sum(double.stats.cache_hits.values()))
"""


def run_twice(tmp_path, *, unwritable):
    (tmp_path / "program.py").write_text(PROGRAM)
    for name in unwritable:
        (tmp_path / name).touch()  # a file in a folder's place stops even root
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    env |= {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "home" / "cache")}
    command = [sys.executable, tmp_path / "program.py"]
    return [subprocess.check_output(command, env=env, text=True).split() for _ in range(2)]


@pytest.mark.parametrize("unwritable", [[], ["__pycache__"]], ids=["writable", "read-only"])
def test_a_kernel_compiles_once_per_machine(tmp_path, unwritable):
    assert run_twice(tmp_path, unwritable=unwritable) == [["42", "0"], ["42", "1"]]


def test_a_kernel_runs_without_a_writable_cache(tmp_path):
    assert run_twice(tmp_path, unwritable=["__pycache__", "home"]) == [["42", "0"]] * 2
