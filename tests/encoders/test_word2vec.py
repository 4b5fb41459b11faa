import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score

from unsupervised_core import encoders
from unsupervised_core.encoders import word2vec
from unsupervised_core.errors import InputError

pytestmark = pytest.mark.slow

TEXTS = ["The cat sleeps.", "the dog barks", "猫が寝る", "किताब अच्छी है", "🙂"]


@pytest.fixture(scope="module")
def train(choose):
    return lambda texts, seed=0: encoders.fit(choose("word2vec", "text"), texts, seed)


def test_training_beats_random_word_vectors(train, questions):
    texts, categories = (column[::4] for column in questions)
    spec, arrays = train(texts)
    noise = np.random.default_rng(0).normal(size=arrays["vectors"].shape)
    trained, untrained = (
        normalized_mutual_info_score(
            categories,
            KMeans(77, random_state=0).fit_predict(word2vec.WordEncoder(spec, a).encode(texts)),
        )
        for a in (arrays, arrays | {"vectors": noise})
    )
    assert trained > untrained + 0.05


def test_another_process_learns_the_same_vectors_and_another_seed_does_not(train):
    code = "from unsupervised_core.encoders.word2vec import *\n"
    code += f"print(fit(describe(), {TEXTS!a}, 0)[0].fingerprint)"
    environment = os.environ | {"PYTHONHASHSEED": "123"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.strip() == train(TEXTS)[0].fingerprint != train(TEXTS, seed=1)[0].fingerprint


def test_only_a_text_without_a_known_word_fails(train):
    encoder = encoders.load(*train(TEXTS))
    found = encoders.embed(encoder, [*TEXTS, "zebra", "zebra CAT", "cat"])
    assert list(found.failures) == [5]
    np.testing.assert_array_equal(found.vectors[6], found.vectors[7])


def test_the_exported_words_carry_the_vectors_that_are_pooled(train, cosines):
    spec, arrays = train(TEXTS)
    words = {row["word"]: row["vector"] for row in word2vec.word_vectors(arrays).to_pylist()}
    assert {"the", "cat", "猫", "किताब"} <= words.keys()
    pooled = encoders.load(spec, arrays).encode(["cat"])
    assert cosines(pooled, np.array([words["cat"]])) == pytest.approx(1)
    assert encoders.in_own_units(spec, arrays, pooled) is None


def test_a_corpus_past_the_limit_is_thinned_from_end_to_end(train, set_sizes):
    set_sizes(word2vec_corpus_words=200)
    words = word2vec.word_vectors(train([str(number) for number in range(2000)])[1])["word"]
    numbers = [int(word) for word in words.to_pylist()]
    assert 100 < len(numbers) <= 200
    assert 800 < np.median(numbers) < 1200


def test_a_corpus_without_words_is_refused(train):
    with pytest.raises(InputError, match="no words"):
        train(["\u200b"])


def test_a_python_without_gensim_is_named(choose, monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim", None)
    with pytest.raises(InputError, match=r"Use Python 3\.13"):
        choose("word2vec", "text", TEXTS)
