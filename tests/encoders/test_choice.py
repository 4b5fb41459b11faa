import numpy as np
import pytest

from tests import needs
from unsupervised_core import encoders
from unsupervised_core.errors import InputError
from unsupervised_core.types import Layout


def test_vectors_pass_as_given(choose):
    rows = np.arange(6000, dtype=np.float32).reshape(-1, 2)
    spec = choose("auto", Layout("vector", "content", dims=2))
    assert (spec.name, spec.dims, spec.metric) == ("none", 2, "euclidean")
    assert spec.dims is not None
    np.testing.assert_array_equal(encoders.embed(encoders.load(spec), rows).vectors, rows)
    assert encoders.load(spec) is encoders.load(spec)


@pytest.mark.parametrize(
    ("features", "kind", "message"),
    [
        ("dinov2", "text", "does not take texts.*minilm or word2vec"),
        ("minilm", "image", "does not take images.*dinov2"),
        ("owner/model", "table", "does not take table rows"),
        ("none", "text", "does not take texts"),
        ("dino", "image", "Did you mean dinov2"),
        ("./no/such/folder", "text", "does not exist"),
        ("lost.onnx", "text", "does not exist"),
        (__file__, "text", "a model's folder or an .onnx file"),
    ],
    ids=range(8),
)
def test_unsuitable_features_are_refused_with_a_remedy(choose, features, kind, message):
    with pytest.raises(InputError, match=message):
        choose(features, kind)


def test_a_hub_model_for_the_other_kind_is_refused(choose):
    with pytest.raises(InputError, match="does not take texts"):
        choose(needs.model("facebook/dinov2-small"), "text")


def test_precision_is_part_of_the_fingerprint(choose):
    needs.model("sentence-transformers/all-MiniLM-L6-v2")
    first = choose("minilm", "text")
    assert (
        choose("auto", "text", previous=first, precision="float32").fingerprint != first.fingerprint
    )
