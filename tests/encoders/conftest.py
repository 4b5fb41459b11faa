import csv

import numpy as np
import pytest
from PIL import Image

from tests import needs
from unsupervised_core import encoders
from unsupervised_core.job import Job
from unsupervised_core.types import Layout


@pytest.fixture(scope="session")
def choose():
    """`encoders.choose` for a kind of item or a whole layout, and any settings of a job."""

    def choose(features, layout, sample=(), previous=None, **settings):
        features = features if hasattr(features, "encode") else str(features)
        job = Job(inputs="in", out="out", clusters=2, features=features, **settings)
        layout = Layout(layout, "content") if isinstance(layout, str) else layout
        return encoders.choose(job, layout, sample, previous)

    return choose


@pytest.fixture(scope="session")
def vectors(choose):
    """The vectors of some values, by the path that a job takes."""

    def vectors(features, layout, values, **settings):
        spec = choose(features, layout, values[:1], **settings)
        found = encoders.embed(encoders.load(spec), values)
        assert not found.failures
        assert found.vectors.shape == (len(values), spec.dims)
        assert found.vectors.dtype == np.float32
        return found.vectors

    return vectors


@pytest.fixture(scope="session")
def cosines():
    def cosines(a, b):
        return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)

    return cosines


@pytest.fixture(scope="session")
def library():
    """Import a reference implementation."""
    return needs.library


@pytest.fixture(scope="session")
def questions():
    """banking77's texts and their categories."""
    with needs.dataset("banking77/train.csv").open(encoding="utf-8", newline="") as file:
        return list(zip(*list(csv.reader(file))[1:], strict=True))


@pytest.fixture(scope="session")
def photos():
    """Real photos that scikit-learn ships, in several shapes and sizes."""
    from sklearn.datasets import load_sample_images

    temple, flower = map(Image.fromarray, load_sample_images().images)
    tall = temple.crop((100, 0, 301, 427))
    return [temple, flower.resize((2400, 1601)), tall, flower.resize((90, 61))]


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """Keeps the graphs of made-up models out of the user's cache."""
    monkeypatch.setenv("UNSUPERVISED_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def tiny_text_model(library, tmp_path, own_cache):
    """Save a small transformer with random weights, whose tokens are the letters."""
    transformers, torch = library("transformers"), library("torch")
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    def make(architecture="bert", seed=0, **settings):
        tokens = ["<s>", "<pad>", "</s>", "<unk>", *"abcdefghijklmnopqrstuvwxyz"]
        tokenizer = Tokenizer(models.WordLevel({t: i for i, t in enumerate(tokens)}, "<unk>"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 0))
        sizes = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2}
        sizes |= {"hidden_dim" if architecture == "distilbert" else "intermediate_size": 48}
        config = transformers.AutoConfig.for_model(
            architecture, vocab_size=len(tokens), pad_token_id=1, **sizes, **settings
        )
        torch.manual_seed(seed)
        network = transformers.AutoModel.from_config(config)
        for weight in network.parameters():  # biases start at zero, which would hide a lost one
            weight.data += 0.2 * torch.randn_like(weight)
        folder = tmp_path / architecture
        network.save_pretrained(folder)
        transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizer, pad_token="<pad>", eos_token="</s>", model_max_length=200
        ).save_pretrained(folder)
        return folder

    return make
