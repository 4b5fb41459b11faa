from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from tokenizers import Tokenizer

from tests import needs
from unsupervised_core import encoders
from unsupervised_core.encoders import distilled, models
from unsupervised_core.encoders.choice import MULTILINGUAL, PUBLISHED
from unsupervised_core.errors import InputError
from unsupervised_core.numerics.distances import unit_rows

pytestmark = pytest.mark.slow
GERMAN = ["Warum wurde meine Überweisung an die Vermieterin noch immer nicht ausgeführt?"] * 9


def fit(spec, texts):
    return distilled.fit(spec, [distilled.teach(spec, texts)])


@pytest.fixture(scope="module")
def sample(questions):
    return list(questions[0][::25])


@pytest.fixture(scope="module")
def fitted(choose, sample):
    needs.model(PUBLISHED["minilm"])
    return fit(choose("distilled", "text", sample), sample)


def test_vectors_and_agreement_are_those_of_a_ridge_regression(fitted, sample, vectors, cosines):
    spec, arrays = fitted
    tokenizer = Tokenizer.from_file(str(models.find(PUBLISHED["minilm"]).folder / "tokenizer.json"))
    tokenizer.no_padding()
    ids = [tokenizer.encode(text, add_special_tokens=False).ids for text in sample]
    vocabulary = sorted({it for some in ids for it in some})
    counts = np.array([np.bincount(it, minlength=max(vocabulary) + 1)[vocabulary] for it in ids])
    is_held_out = np.arange(len(sample)) % 20 == 19
    known = counts[:, counts[~is_held_out].any(axis=0)]
    features = known / np.sqrt(known.sum(axis=1, keepdims=True))
    taught = vectors("minilm", "text", sample)
    mean = taught[~is_held_out].mean(axis=0)
    ridge = Ridge(distilled.PENALTY, fit_intercept=False)
    axes = np.linalg.svd(taught[~is_held_out])[2][:128]
    expected = ridge.fit(features[~is_held_out], taught[~is_held_out] - mean).predict(features)
    expected = expected @ axes.T @ axes

    found = encoders.embed(encoders.load(spec, arrays), sample).vectors
    assert cosines(found @ arrays["basis"][0].T, expected + mean @ axes.T @ axes).min() > 0.999
    agreement = cosines(expected, taught - mean)[is_held_out].mean()
    assert spec.settings["agreement"] == pytest.approx(agreement, abs=0.003)
    assert spec.description.endswith(f"{spec.settings['agreement']:.2f} on 20 held-out texts)")
    unknown = 1 - known[is_held_out].sum() / counts[is_held_out].sum()
    assert spec.settings["unknown_share"] == pytest.approx(unknown, abs=1e-4)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(others=st.lists(st.text(max_size=60), max_size=5), text=st.text(max_size=30))
def test_a_vector_depends_on_its_text_alone(fitted, others, text):
    encoder, text = encoders.load(*fitted), f"where is my card {text}"
    found = encoder.encode([*others, text])
    np.testing.assert_array_equal(found[-1], encoder.encode([text])[0])
    np.testing.assert_allclose(np.linalg.norm(found, axis=1), 1, atol=1e-5)


def test_a_text_of_unknown_tokens_gets_the_teachers_vector(fitted, vectors):
    texts = ["glacier moraine", "my card", "my card " * 600, "my card " * 512 + "refund"]
    found = encoders.embed(encoders.load(*fitted), texts)
    expected = unit_rows(vectors("minilm", "text", texts[:1]) @ fitted[1]["basis"][0])
    np.testing.assert_allclose(found.vectors[:1], expected, atol=1e-5)
    np.testing.assert_array_equal(found.vectors[2], found.vectors[3])
    assert distilled.report_drift(fitted[0], Counter(found.counts)) == {
        "texts of mostly unknown tokens, embedded by the transformer": 1,
        "texts cut at 1,024 tokens": 2,
    }


def test_only_many_unknown_tokens_are_reported_as_drift(fitted, questions):
    def has_drifted(texts):
        counts = Counter(encoders.embed(encoders.load(*fitted), texts).counts)
        return any("--refit" in it for it in distilled.report_drift(fitted[0], counts))

    odd = "Can I get my violin repaired with the orchestra?"
    assert not has_drifted(questions[0][7::10])
    assert not has_drifted([odd])
    assert has_drifted([odd] * 30)


@pytest.mark.parametrize("texts", [["card"], ["my card", "my card!", "rain"]])
def test_a_tiny_input_is_fitted_too(texts, choose, fitted):
    spec, arrays = fit(choose("distilled", "text"), texts)
    found = encoders.load(spec, arrays).encode(texts)
    np.testing.assert_allclose(np.linalg.norm(found, axis=1), 1, atol=1e-5)


def test_the_fit_lasts_until_a_refit_or_another_teacher(fitted, choose):
    spec = fitted[0]
    assert choose("auto", "text", GERMAN, spec) == spec == choose("distilled", "text", [], spec)
    for job in [{"refit": True}, {"precision": "float32"}]:
        fresh = choose("auto", "text", [], spec, **job)
        assert (fresh.name, fresh.dims) == ("distilled", None)


def test_the_teacher_suits_the_language_unless_it_is_named(choose):
    needs.model(MULTILINGUAL)
    assert distilled.teacher_of(choose("distilled", "text", GERMAN)).name == MULTILINGUAL
    assert "knows only English" in choose("distilled:minilm", "text", GERMAN).description


@pytest.mark.parametrize("architecture", ["bert", "electra"])  # on ONNX Runtime, and on PyTorch
def test_any_sentence_model_can_teach(architecture, tiny_text_model, choose, vectors):
    folder, random = tiny_text_model(architecture), np.random.default_rng(0)
    texts = [" ".join(random.choice(list("abcdefgh"), 3)) for _ in range(200)]
    spec, arrays = fit(choose(f"distilled:{folder}", "text"), texts[:160])
    found, true = encoders.load(spec, arrays).encode(texts), vectors(folder, "text", texts)
    found, true = found @ arrays["basis"][0].T, unit_rows(true)
    errors = [np.square(it - true)[160:].sum() for it in (found, true.mean(axis=0))]
    assert errors[0] < errors[1] / 2


@pytest.mark.parametrize(
    ("features", "kind", "message"),
    [
        ("distilled:dinov2", "image", "does not take images"),
        ("distilled:dinov2", "text", "dinov2 does not take texts"),
        ("distilled:distilled", "text", "only a sentence model"),
        ("distilled:./lost", "text", "does not exist"),
    ],
)
def test_what_cannot_be_distilled_is_refused(choose, features, kind, message):
    needs.model(PUBLISHED["minilm"])
    with pytest.raises(InputError, match=message):
        choose(features, kind)
