"""The encoders of a GPU, through PyTorch on the CPU, against those of ONNX Runtime."""

import json

import numpy as np
import pytest

from tests import needs
from unsupervised_core import encoders
from unsupervised_core.engine.devices import Device, using

pytestmark = pytest.mark.slow

FLOAT32, HALF = Device("torch-cpu"), Device("torch-cpu", half=True)
LETTERS = ["a b", "c " * 900, "d e f", "b a", "c " * 198 + "d " * 99]


def on(device, spec, values):
    with using(device):
        encoder = encoders.load(spec)
    assert hasattr(encoder, "network") >= bool(device)
    found = encoders.embed(encoder, values)
    assert not found.failures
    return found.vectors


def test_minilm_is_within_the_tolerance_of_the_default(library, choose, questions, cosines):
    library("transformers")
    needs.model("sentence-transformers/all-MiniLM-L6-v2")
    texts = [*questions[0][::100], " ".join(questions[0][:40])]
    spec = choose("minilm", "text")
    assert cosines(on(FLOAT32, spec, texts), on(None, spec, texts)).mean() >= 0.99


def test_dinov2_is_within_the_tolerance_of_the_default(library, choose, photos, cosines):
    library("transformers")
    needs.model("facebook/dinov2-small")
    spec = choose("dinov2", "image")
    assert cosines(on(FLOAT32, spec, photos), on(None, spec, photos)).mean() >= 0.99


def test_resnet_agrees_in_float32(library, choose, photos, cosines):
    library("transformers")
    needs.model("microsoft/resnet-50")
    spec = choose("resnet", "image", precision="float32")
    assert cosines(on(FLOAT32, spec, photos), on(None, spec, photos)).min() >= 0.9999


@pytest.mark.parametrize("architecture", ["bert", "distilbert", "mpnet", "roberta", "electra"])
def test_each_architecture_agrees_in_float32_and_in_half_precision(
    tiny_text_model, choose, cosines, architecture
):
    spec = choose(tiny_text_model(architecture), "text", precision="float32")
    plain, exact, half = (on(it, spec, LETTERS) for it in (None, FLOAT32, HALF))
    np.testing.assert_allclose(exact, plain, atol=1e-4)
    assert cosines(half, plain).min() >= 0.999
    assert np.abs(half - exact).max() > 1e-5


def test_every_pooling_is_the_cpus(tiny_text_model, choose):
    folder = tiny_text_model()
    steps = [("Transformer", ""), ("Pooling", "1_Pooling")]
    modules = [{"type": f"sentence_transformers.models.{it}", "path": at} for it, at in steps]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    modes = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode": modes}))
    spec = choose(folder, "text", precision="float32")
    np.testing.assert_allclose(on(FLOAT32, spec, LETTERS), on(None, spec, LETTERS), atol=1e-3)


def network(torch, forward):
    from unsupervised_core.engine.devices.network import Network

    with using(HALF):
        return Network(torch.nn.Identity(), lambda model, x: forward(x))


def test_a_batch_that_overflows_half_precision_runs_in_float32(library):
    square = network(library("torch"), lambda x: x * x)
    assert square(x=np.float32([[1000]])).item() == 1e6
    assert square(x=np.float32([[0.1]])).item() == float(np.float16(0.1) ** 2)


def test_a_model_that_half_precision_harms_runs_in_float32(library):
    shift, x = network(library("torch"), lambda x: x + 2048 - 2048), np.float32([[0.5, 4]])
    assert shift(x=x).tolist() == [[0, 4]]
    shift.calibrate(lambda: shift(x=x))
    assert shift(x=x).tolist() == [[0.5, 4]]


def test_a_batch_that_does_not_fit_is_halved(library):
    torch, sizes = library("torch"), []

    def forward(x):
        sizes.append(len(x))
        if len(x) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return -x

    x = np.arange(8, dtype=np.float32)[:, None]
    assert network(torch, forward)(x=x).tolist() == (-x).tolist()
    assert sizes == [8, 4, 2, 2, 2, 2]
