import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import unsupervised_core as uc
from tests import needs, oversized
from unsupervised_core.pipeline.plan import make_plan

pytestmark = pytest.mark.slow


def test_input_past_a_limit_is_refused_with_little_memory(tmp_path):
    if sys.platform != "linux":
        needs.missing("only Linux holds a process to a cap on its data")
    for name, (make, _) in oversized.CASES.items():
        (tmp_path / name).write_bytes(make())
    child = subprocess.run(
        [sys.executable, "-m", "tests.oversized", tmp_path],
        cwd=Path(__file__).parents[1],
        # Arrow's own allocator reserves a gigabyte that it never touches.
        env=os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert child.returncode == 0, child.stderr
    said = dict(json.loads(line).popitem() for line in child.stdout.splitlines())
    assert {n: said[n] for n, (_, cause) in oversized.CASES.items() if cause not in said[n]} == {}


@pytest.mark.parametrize(
    ("key", "most"), [("clusters", 10**6), ("neighbors", 1000), ("dims", 65_536), ("workers", 1024)]
)
def test_a_setting_past_its_limit_is_refused_with_that_limit(key, most):
    job = {"inputs": "in.csv", "out": "store", "reduce": "pca"}
    assert getattr(uc.Job(**job, **{key: most}), key) == most
    with pytest.raises(uc.InputError, match=f"--{key} cannot be {most + 1}.* {most}"):
        uc.Job(**job, **{key: most + 1})


def test_an_encoders_vectors_past_the_limit_are_refused_in_the_plan(tmp_path):
    class Wide:
        def encode(self, batch):
            return np.ones((len(batch), 65_537))

    (tmp_path / "in.csv").write_text("text\nsome words\n")
    with pytest.raises(uc.InputError, match=r"65,537 dimensions.*65,536"):
        make_plan(uc.Job(inputs=tmp_path / "in.csv", out=tmp_path / "store", features=Wide()))


@pytest.mark.parametrize("name", ["n_components", "hidden_units"])
def test_a_vast_layer_is_refused_before_it_is_allocated(name):
    with pytest.raises(ValueError, match=f"{name} .* 65536"):
        uc.Autoencoder(**{name: 10**12}).fit(np.eye(3))
