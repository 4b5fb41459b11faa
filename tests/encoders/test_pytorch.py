import sys

import numpy as np
import pytest
from PIL import Image

from tests import needs
from unsupervised_core import encoders
from unsupervised_core.errors import InputError

pytestmark = pytest.mark.slow


def test_another_text_architecture_runs_on_pytorch(tiny_text_model, choose, library):
    folder = tiny_text_model("electra")
    spec = choose(folder, "text")
    found = encoders.embed(encoders.load(spec), ["a b", "c " * 900, "c " * 198 + "d " * 99])
    network = library("transformers").AutoModel.from_pretrained(folder)
    expected = network(library("torch").tensor([[0, 4, 5, 2]])).last_hidden_state[0].mean(dim=0)
    np.testing.assert_allclose(found.vectors[0], expected.detach(), atol=1e-5)
    assert "PyTorch" in spec.description
    assert found.counts == {"texts cut after 4 windows of 200 tokens": 1}
    first, second = encoders.load(spec).encode(["c " * 198, "d " * 99])
    np.testing.assert_allclose(found.vectors[2], (2 * first + second) / 3, atol=1e-5)


def test_a_classifiers_missing_pooler_is_not_made_up(library, vectors, photos, tmp_path):
    transformers = library("transformers")
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.ViTConfig(image_size=32, intermediate_size=16, **sizes)
    classifier = transformers.ViTForImageClassification(config).eval()
    prepare = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    classifier.save_pretrained(tmp_path)
    prepare.save_pretrained(tmp_path)
    expected = classifier.vit(**prepare(photos, return_tensors="pt")).last_hidden_state[:, 0]
    odd = [Image.new("RGB", size) for size in [(1, 1), (3, 3), (10_000, 20)]]
    found = vectors(tmp_path, "image", photos + odd)
    np.testing.assert_allclose(found[: len(photos)], expected.detach(), atol=1e-5)


def test_only_float32_keeps_the_publishers_centre_crop(library, vectors, tmp_path):
    transformers = library("transformers")
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.ViTConfig(image_size=32, intermediate_size=16, **sizes)
    transformers.ViTModel(config).save_pretrained(tmp_path)
    prepare = transformers.BitImageProcessorPil(size={"shortest_edge": 36}, crop_size=32)
    prepare.save_pretrained(tmp_path)
    blank, marked = (Image.new("RGB", (400, 40), "white") for _ in range(2))
    marked.paste("red", (0, 0, 30, 40))
    assert not np.allclose(*vectors(tmp_path, "image", [blank, marked]))
    assert np.allclose(*vectors(tmp_path, "image", [blank, marked], precision="float32"))


def test_a_timm_model_gives_its_pooled_features(vectors, photos, cosines):
    timm = pytest.importorskip("timm")  # it needs a torchvision built for the installed torch
    name = needs.model("timm/resnet18.a1_in1k")
    network = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    maps = [network.forward_features(prepare(photo)[None])[0] for photo in photos]
    expected = np.array([each.mean(dim=(1, 2)).detach().numpy() for each in maps])
    assert cosines(vectors(name, "image", photos, precision="float32"), expected).min() >= 0.9999


def test_without_the_extra_the_error_gives_the_install_command(choose, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text('{"model_type": "electra"}')
    (tmp_path / "model.safetensors").write_bytes(b"weights")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r"pip install .*sentence-transformers.*torch>="):
        choose(tmp_path, "text")
