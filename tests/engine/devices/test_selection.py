"""What `device` means on a machine without a GPU, and on one whose driver is made up."""

import sys
from types import SimpleNamespace

import pytest

import unsupervised_core as uc
from tests.brute_force import mixture
from tests.command import Command, unsupervised
from unsupervised_core.engine.devices import selection

X = mixture(300, 8)
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture
def machine(monkeypatch):
    """Make up the driver's number of cards, and the version of PyTorch or that there is none."""

    def machine(cards, torch="2.13.0"):
        def count(pointer):
            pointer.contents.value = cards

        driver = SimpleNamespace(cuInit=lambda flags: 0 if cards else 100, cuDeviceGetCount=count)
        monkeypatch.setattr(selection, "_driver", lambda: None if cards is None else driver)
        monkeypatch.setattr(selection, "find_spec", lambda name: torch)
        monkeypatch.setattr(selection, "_torch_version", lambda: torch)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    selection.why_missing.cache_clear()
    yield machine
    selection.why_missing.cache_clear()


@pytest.mark.parametrize("estimator", [uc.KMeans, uc.CompetitiveLearning, uc.NeighborIndex])
@pytest.mark.parametrize(
    ("cards", "torch", "cause"),
    [
        (None, "2.13.0", "no NVIDIA driver"),
        (1, None, "needs the extra gpu. Install it with: .*pip install"),
        (1, "2.13.0+cpu", "the build for CPUs"),
        (0, "2.13.0", "shows no GPU"),
    ],
)
def test_a_missing_device_is_an_error_and_auto_does_without(
    machine, estimator, cards, torch, cause
):
    machine(cards, torch)
    with pytest.raises(uc.InputError, match=f"--device cuda is not available: .*{cause}"):
        estimator(device="cuda").fit(X)
    assert selection.card_environments("auto") == []
    assert estimator().fit(X).device_ == "cpu"


@pytest.mark.parametrize("estimator", [uc.KMeans, uc.NeighborIndex])
def test_an_unknown_device_is_refused(estimator):
    with pytest.raises(uc.InputError, match=r"device.*'gpu'"):
        estimator(device="gpu").fit(X)


@pytest.mark.slow
def test_auto_says_why_it_leaves_a_gpu_that_does_not_start(machine, torch, monkeypatch, caplog):
    def broken():
        raise RuntimeError("The NVIDIA driver on your system is too old.\nUpdate it.")

    machine(cards=1)
    monkeypatch.setattr(torch.cuda, "current_device", broken)
    assert uc.KMeans(3).fit(X).device_ == "cpu"
    assert "not available: PyTorch cannot use it (The NVIDIA driver on your" in caplog.text
    with pytest.raises(uc.InputError, match="too old"):
        uc.KMeans(3, device="cuda").fit(X)


@pytest.mark.parametrize(
    ("visible", "expected"), [(None, ["0", "1"]), ("3, GPU-8f6e,-1,2", ["3", "GPU-8f6e"])]
)
def test_each_visible_card_gets_a_process(machine, monkeypatch, visible, expected):
    machine(cards=2)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert selection.card_environments("auto") == [{"CUDA_VISIBLE_DEVICES": it} for it in expected]
    assert selection.card_environments("cpu") == []


@pytest.mark.slow
def test_the_command_refuses_a_missing_device_before_it_reads_or_writes(tmp_path):
    job = ["run", "absent.csv", "--out", "store", "--device", "cuda", "--no-prefect"]
    done = unsupervised(*job, cwd=tmp_path, status=2, env=NO_GPU)
    assert "--device cuda is not available" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_auto_imports_no_pytorch_without_a_gpu(tmp_path):
    code = "import sys, numpy, unsupervised_core as uc; uc.KMeans(2).fit(numpy.eye(300, 3))"
    code += "; assert 'torch' not in sys.modules"
    Command("-c", code, program=sys.executable, cwd=tmp_path, env=NO_GPU).finish()
