"""Both towers of SigLIP, CLIP and other joint models, beside transformers."""

import sys

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from tests import needs
from unsupervised_core import encoders
from unsupervised_core.encoders.joint import text_tower
from unsupervised_core.engine.devices import Device, using

pytestmark = pytest.mark.slow

LETTERS = ["a b c", "z", "", "q r " * 40]  # The last is longer than the tiny models read.


@pytest.fixture
def tiny(library, tmp_path, own_cache):
    """Save a small joint model with random weights, whose tokens are the letters."""
    transformers, torch = library("transformers"), library("torch")

    def make(architecture, **tower):
        tokens = ["<s>", "<unk>", *"abcdefghijklmnopqrstuvwxyz", "</s>"]
        tokenizer = Tokenizer(models.WordLevel({t: i for i, t in enumerate(tokens)}, "<unk>"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        tokenizer.post_processor = processors.BertProcessing(("</s>", 28), ("<s>", 0))
        tower |= {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2}
        tower |= {"intermediate_size": 48}
        text = {"vocab_size": 29, "max_position_embeddings": 16, "pad_token_id": 28}
        text |= {"bos_token_id": 0, "eos_token_id": 28}
        config = transformers.AutoConfig.for_model(
            architecture,
            text_config=tower | text,
            vision_config=tower | {"image_size": 32, "patch_size": 8},
        )
        torch.manual_seed(0)
        network = transformers.AutoModel.from_config(config)
        for weight in network.parameters():  # biases start at zero, which would hide a lost one
            weight.data += 0.1 * torch.randn_like(weight)
        network.save_pretrained(tmp_path)
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizer, pad_token="</s>"
        )
        if architecture == "siglip":
            prepare = transformers.SiglipImageProcessorPil(size={"height": 32, "width": 32})
            transformers.SiglipProcessor(prepare, tokenizer).save_pretrained(tmp_path)
        else:
            prepare = transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32)
            prepare.save_pretrained(tmp_path)
            tokenizer.save_pretrained(tmp_path)
        return tmp_path

    return make


def by_transformers(library, source, images, texts, length):
    transformers = library("transformers")
    auto = library("transformers.models.auto.image_processing_auto").AutoImageProcessor
    pixels = auto.from_pretrained(source, backend="pil")(images, return_tensors="pt")
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(source)
    network = transformers.AutoModel.from_pretrained(source)
    options = {"padding": "max_length", "max_length": length, "truncation": True}
    tokens = tokenizer(texts, return_tensors="pt", **options)
    if network.config.model_type == "siglip":  # Its model card passes no attention mask.
        tokens = {"input_ids": tokens["input_ids"]}
    with library("torch").inference_mode():
        found = network.get_image_features(**pixels), network.get_text_features(**tokens)
    return [it.pooler_output.numpy() for it in found]


def by_us(spec, images, texts):
    return encoders.load(spec).encode(images), encoders.load(text_tower(spec)).encode(texts)


def test_siglip_agrees_with_transformers_on_pictures_and_texts(library, choose, photos, cosines):
    source = needs.model("google/siglip-base-patch16-224")
    images, texts = photos[1:3], ["A photo of a red flower, close up.", "Tempel am See " * 30]
    expected = by_transformers(library, source, images, texts, 64)
    spec = choose("siglip", "image", precision="float32")
    for ours, theirs in zip(by_us(spec, images, texts), expected, strict=True):
        assert cosines(ours, theirs).min() >= 0.999


@pytest.mark.parametrize(
    ("architecture", "tower", "on_pytorch"),
    [
        ("siglip", {}, False),
        ("clip", {}, False),
        ("clip", {"hidden_act": "gelu"}, False),
        ("clip", {"hidden_act": "relu"}, True),
    ],
)
def test_a_folders_towers_agree_with_transformers(
    architecture, tower, on_pytorch, tiny, library, choose, photos, cosines
):
    folder = tiny(architecture, **tower)
    expected = by_transformers(library, folder, photos, LETTERS, 16)
    spec = choose(folder, "image", precision="float32")
    assert ("PyTorch" in spec.description, "text_tower" in spec.settings) == (on_pytorch, True)
    for ours, theirs in zip(by_us(spec, photos, LETTERS), expected, strict=True):
        assert cosines(ours, theirs).min() >= 0.9999


@pytest.mark.parametrize("architecture", ["siglip", "clip"])
def test_the_image_tower_gives_the_same_vectors_on_a_device(architecture, tiny, choose, photos):
    spec = choose(tiny(architecture), "image", precision="float32")
    with using(Device("torch-cpu", half=True)):
        encoder = encoders.load(spec)
    assert encoder.network.half
    assert abs(encoder.encode(photos) - encoders.load(spec).encode(photos)).max() < 0.01


def test_clip_runs_in_8_bits_and_needs_no_pytorch(
    tiny, library, choose, photos, cosines, monkeypatch
):
    folder, squares = tiny("clip"), [photo.resize((64, 64)) for photo in photos]
    expected = by_transformers(library, folder, squares, LETTERS, 16)
    for name in ("torch", "transformers"):
        monkeypatch.setitem(sys.modules, name, None)
    spec = choose(folder, "image")
    assert "in 8 bits" in spec.description
    for ours, theirs in zip(by_us(spec, squares, LETTERS), expected, strict=True):
        assert cosines(ours, theirs).min() >= 0.99


def test_a_folder_without_its_tokenizer_still_embeds_images(tiny, choose, photos):
    for file in (folder := tiny("clip")).glob("tokenizer*"):
        file.unlink()
    spec = choose(folder, "image")
    assert "text_tower" not in spec.settings
    assert np.isfinite(encoders.load(spec).encode(photos)).all()
