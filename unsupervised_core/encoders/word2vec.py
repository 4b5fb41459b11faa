"""The encoder `word2vec`: word vectors that are learned from the user's own texts.

gensim trains skip-gram vectors (Mikolov et al., 2013) on one thread, so that a seed always gives
the same ones. A text's vector is the mean of its words', with the smooth inverse frequency weights
of Arora, Liang and Ma (2017). The fit is kept until `--refit`, and a text with no known word is
rejected.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pyarrow as pa

from unsupervised_core.encoders.base import BatchEncoder, Embeddings, fingerprint, pack, unpack
from unsupervised_core.errors import InputError
from unsupervised_core.numerics.distances import unit_rows
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.arrays import to_column
from unsupervised_core.types import Arrays, EncoderSpec

DIMS = 100
MAX_WORDS = 10_000  # of one text; gensim reads no further either
MAX_CHARS = 20 * MAX_WORDS
MAX_VOCABULARY = 200_000
# A small corpus needs many passes and a large one few, so they follow from a budget of words.
WORDS_TO_TRAIN = 3_000_000
EPOCHS = (3, 50)
# A word with this share of the corpus counts half. It is set high, since in a corpus on one
# subject the informative words are frequent too.
HALF_WEIGHT_SHARE = 1e-2


def describe() -> EncoderSpec:
    if not find_spec("gensim"):
        raise InputError(
            "--features word2vec needs gensim, which does not run on Python 3.14 or later. "
            "Use Python 3.13, or other features."
        )
    settings = {"family": "word2vec"}
    return EncoderSpec(
        name="word2vec",
        description="word2vec, trained on these texts",
        metric="cosine",
        fingerprint=fingerprint(settings),
        task_rows=8192,
        settings=settings,
    )


def _tokenizer() -> Callable[[str], list[str]]:
    """Splits a text into lower-case words and punctuation marks; Chinese into characters."""
    from tokenizers import normalizers, pre_tokenizers

    clean = normalizers.BertNormalizer(strip_accents=False).normalize_str
    split = pre_tokenizers.BertPreTokenizer().pre_tokenize_str
    return lambda text: [sys.intern(word) for word, _ in split(clean(text[:MAX_CHARS]))[:MAX_WORDS]]


def fit(spec: EncoderSpec, texts: Iterable[str], seed: int) -> tuple[EncoderSpec, Arrays]:
    from gensim.models import Word2Vec

    corpus = _corpus(texts, seed)
    size = sum(map(len, corpus))
    if not size:
        raise InputError("--features word2vec found no words to learn from. Check --text-column.")
    learned = Word2Vec(
        corpus,
        vector_size=DIMS,
        sg=1,
        window=10,
        min_count=1,
        max_final_vocab=MAX_VOCABULARY,
        epochs=int(np.clip(WORDS_TO_TRAIN // size, *EPOCHS)),
        seed=seed,
        workers=1,
    ).wv
    counts = np.array([learned.get_vecattr(word, "count") for word in learned.index_to_key])
    weights = (HALF_WEIGHT_SHARE / (HALF_WEIGHT_SHARE + counts / size)).astype(np.float32)
    arrays = {"words": pack(learned.index_to_key), "vectors": learned.vectors, "weights": weights}
    return replace(spec, dims=DIMS, fingerprint=fingerprint(spec.settings, arrays=arrays)), arrays


def _corpus(texts: Iterable[str], seed: int) -> list[list[str]]:
    """The texts' words in random order, subsampled evenly if there are too many."""
    split, random = _tokenizer(), np.random.default_rng(seed)
    kept: list[tuple[float, list[str]]] = []
    share, size = 1.0, 0
    for text in texts:
        if (draw := random.random()) < share:
            kept.append((draw, split(text)))
            size += len(kept[-1][1])
        if size > SIZES.word2vec_corpus_words:
            share *= 0.8
            kept = [entry for entry in kept if entry[0] < share]
            size = sum(len(words) for _, words in kept)
    return [words for _, words in sorted(kept)]


class WordEncoder(BatchEncoder):
    """The mean of a text's word vectors, in which frequent words count less."""

    def __init__(self, spec: EncoderSpec, arrays: Arrays) -> None:
        self._split = _tokenizer()
        self._rows = {word: row for row, word in enumerate(unpack(arrays["words"]))}
        self._vectors = arrays["vectors"] * arrays["weights"][:, None]

    def embed(self, batch: Sequence[str]) -> Embeddings:
        vectors = np.zeros((len(batch), self._vectors.shape[1]), np.float32)
        failures = {}
        cut = 0
        for position, text in enumerate(batch):
            words = self._split(text)
            cut += len(words) == MAX_WORDS or len(text) > MAX_CHARS
            if rows := [self._rows[word] for word in words if word in self._rows]:
                vectors[position] = self._vectors[rows].sum(axis=0)
            else:
                failures[position] = "word2vec knows none of its words; --refit learns new ones"
        return Embeddings(unit_rows(vectors), failures, {f"texts cut at {MAX_WORDS:,} words": cut})


def word_vectors(arrays: Arrays) -> pa.Table:
    """The store's table `words`."""
    return pa.table({"word": unpack(arrays["words"]), "vector": to_column(arrays["vectors"])})
