import numpy as np
import pytest

import unsupervised_core as uc


def test_a_job_that_cannot_fit_is_refused_before_a_row_is_read(tmp_path):
    np.lib.format.open_memmap(tmp_path / "in.npy", "w+", np.float32, (4_000_000, 128))  # sparse
    job = uc.Job(
        inputs=tmp_path / "in.npy",
        out=tmp_path / "store",
        clusters=1000,
        workers=1,
        memory_limit="800MiB",
    )
    steps = []
    with pytest.raises(uc.InputError, match=r"has 800.* --memory-limit \d+MiB"):
        uc.run(job, lambda step, *_, **__: steps.append(step))
    assert steps == []
    assert not (tmp_path / "store").exists()
