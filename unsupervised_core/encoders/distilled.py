"""The encoder `distilled`: static token vectors that imitate a sentence model, the teacher.

The teacher embeds a sample of the input, and a truncated SVD shortens those vectors. Ridge
regression then fits a vector to each token, so that a text's vector is the sample's mean plus the
sum of its tokens' vectors over √length. Embedding is a sparse product, and blind to word order. The
fit is kept until `--refit`.

Tokens outside the sample count for nothing. A text that consists mostly of those goes to the
teacher, and through the same SVD.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain

import numpy as np
from scipy import sparse

from unsupervised_core.encoders import loading
from unsupervised_core.encoders.base import (
    CHARACTERS_PER_TOKEN,
    BatchEncoder,
    Embeddings,
    WindowedEncoder,
    fingerprint,
    pack,
    task_rows_for,
    unpack,
)
from unsupervised_core.errors import InputError
from unsupervised_core.numerics.distances import unit_rows
from unsupervised_core.sizes import SIZES
from unsupervised_core.types import Arrays, EncoderSpec, Floats
from unsupervised_core.wording import counted

TEXTS_PER_SAMPLED = 20  # so the teacher's part of a large job is a twentieth of what it would be
HELD_OUT_EVERY = 20
DIMS = 128  # More give no better clusters or neighbours, and slow down every later stage.
PENALTY = 0.15  # of the ridge regression
STEPS = 15  # of conjugate gradients; more leave the agreement as it is
DRIFT_SHARE = 0.03  # of all tokens, by which the unknown ones may exceed their share in the sample
_CACHED_WORDS, _CACHED_CHARACTERS = 1 << 17, 32  # about 30 MB
_TOKENS, _UNKNOWN = "tokens", "tokens outside the distilled vocabulary"


@dataclass(frozen=True)
class Examples:
    """Some texts, as the teacher has embedded them."""

    counts: sparse.csr_array  # (texts, the tokenizer's tokens)
    vectors: Floats


def sample_size(rows: int) -> int:
    """How many of an input's distinct texts the teacher embeds."""
    return min(rows, int(np.clip(rows // TEXTS_PER_SAMPLED, *SIZES.distillation_rows)))


def describe(name: str, teacher: EncoderSpec, kept: EncoderSpec | None = None) -> EncoderSpec:
    """`kept` is the store's fit, which lasts as long as its teacher does."""
    if "max_tokens" not in teacher.settings:
        raise InputError(
            f"--features {name}: only a sentence model with a tokenizer can be distilled. Name "
            "one, as in distilled:intfloat/e5-small-v2."
        )
    settings = {"family": "distilled", "teacher": asdict(teacher)}
    if kept and teacher_of(kept).fingerprint == teacher.fingerprint:
        return replace(kept, settings={**kept.settings, **settings})
    return EncoderSpec(
        name=name,
        description=f"token vectors distilled from {teacher.description}",
        metric="cosine",
        fingerprint=fingerprint("distilled", teacher.fingerprint),
        task_rows=task_rows_for(DIMS),
        settings=settings,
    )


def teacher_of(spec: EncoderSpec) -> EncoderSpec:
    return EncoderSpec(**spec.settings["teacher"])


def teach(spec: EncoderSpec, texts: Sequence[str]) -> Examples:
    counter = _TokenCounter(spec)
    found = loading.embed(counter.teacher, texts)
    good = np.delete(np.arange(len(texts)), list(found.failures))
    return Examples(counter(texts)[good], unit_rows(found.vectors[good]))


def fit(spec: EncoderSpec, parts: Sequence[Examples]) -> tuple[EncoderSpec, Arrays]:
    """Fit to the examples of distinct texts, less those that are held out to judge the fit."""
    counts = sparse.vstack([it.counts for it in parts], "csr")
    vectors = np.concatenate([it.vectors for it in parts])
    if not len(vectors):
        raise InputError(f"{teacher_of(spec).description} gives none of the texts a vector.")
    is_held_out = np.arange(len(vectors)) % HELD_OUT_EVERY == HELD_OUT_EVERY - 1
    training, targets = counts[~is_held_out], vectors[~is_held_out]
    basis = np.linalg.eigh(targets.T @ targets)[1][:, ::-1][:, :DIMS].copy()
    mean = targets.mean(axis=0)
    targets -= mean  # Some models crowd all vectors into a narrow cone.
    ids = np.unique(training.indices)
    weights = _ridge(_features(training[:, ids]), targets @ basis)

    # `forget` finds a token by its spelling, which lacks WordPiece's mark.
    spelled = _TokenCounter(spec).tokenizer.decode_batch(ids[:, None].tolist(), False)
    tokens = pack([it.strip().removeprefix("##") for it in spelled])
    arrays = {"tokens": tokens, "ids": ids, "vectors": weights}
    # It takes any array that is as long as `tokens` to have a row for each.
    arrays |= {"mean": (mean @ basis)[None], "basis": basis[None]}
    digest = fingerprint(spec.fingerprint, arrays=arrays)
    spec = replace(spec, dims=basis.shape[1], fingerprint=digest)
    if not (held_out := counts[is_held_out]).nnz:
        return spec, arrays
    known = held_out[:, ids]
    predicted = _features(known) @ weights @ basis.T
    cosines = (unit_rows(predicted) * unit_rows(vectors[is_held_out] - mean)).sum(axis=1)
    measured = {
        "agreement": round(float(cosines.mean()), 4),
        "unknown_share": round(1 - float(known.sum() / held_out.sum()), 4),
    }
    verdict = f"agreement {cosines.mean():.2f} on {counted(len(cosines), 'held-out text')}"
    description = f"{spec.description} ({verdict})"
    return replace(spec, description=description, settings={**spec.settings, **measured}), arrays


def _features(counts: sparse.csr_array) -> sparse.csr_array:
    scales = 1 / np.sqrt(counts.sum(axis=1).clip(1))
    data = counts.data * scales.repeat(np.diff(counts.indptr))
    return sparse.csr_array((data, counts.indices, counts.indptr), counts.shape)


def _ridge(features: sparse.csr_array, targets: Floats) -> Floats:
    """Solve the normal equations by conjugate gradients (Hestenes and Stiefel, 1952).

    The preconditioner is their diagonal. SciPy's solvers take only one column at a time.
    """
    transposed = features.T.tocsr()
    inverse = 1 / (transposed.power(2).sum(axis=1)[:, None] + np.float32(PENALTY))

    def dot(these: Floats, those: Floats) -> Floats:
        return np.einsum("td,td->d", these, those).clip(np.finfo(np.float32).tiny)

    residual: Floats = transposed @ targets
    solution, direction = np.zeros_like(residual), inverse * residual
    size = dot(residual, direction)
    for _ in range(STEPS):
        image = transposed @ (features @ direction) + PENALTY * direction
        step = size / dot(direction, image)
        solution += step * direction
        residual -= step * image
        scaled = inverse * residual
        last, size = size, dot(residual, scaled)
        direction = scaled + size / last * direction
    return solution


class DistilledEncoder(BatchEncoder):
    def __init__(self, spec: EncoderSpec, arrays: Arrays) -> None:
        self._counter = _TokenCounter(spec)
        self._mean, self._basis = arrays["mean"][0], arrays["basis"][0]
        is_kept = np.array([it is not None for it in unpack(arrays["tokens"])], bool)
        self._ids, self._vectors = arrays["ids"][is_kept], arrays["vectors"][is_kept]

    def embed(self, batch: Sequence[str]) -> Embeddings:
        counts = self._counter(batch)
        known = counts[:, self._ids]
        vectors = unit_rows(_features(known) @ self._vectors + self._mean)
        lengths = counts.sum(axis=1).astype(np.int64)
        unknown = lengths - known.sum(axis=1).astype(np.int64)
        if unfamiliar := np.flatnonzero(2 * unknown > lengths).tolist():
            found = self._counter.teacher.encode([batch[at] for at in unfamiliar])
            vectors[unfamiliar] = unit_rows(np.einsum("nd,dk->nk", found, self._basis))
        limit = self._counter.limit
        remarks = {
            f"texts cut at {limit:,} tokens": int((lengths == limit).sum()),
            "texts of mostly unknown tokens, embedded by the transformer": len(unfamiliar),
            _TOKENS: int(lengths.sum()),
            _UNKNOWN: int(unknown.sum()),
        }
        return Embeddings(vectors, counts=remarks)


def report_drift(spec: EncoderSpec, remarks: Counter[str]) -> dict[str, int]:
    """An encoder's summed counts, with those of tokens replaced by a warning if one is due."""
    shown = dict(remarks)
    tokens, unknown = shown.pop(_TOKENS, 0), shown.pop(_UNKNOWN, 0)
    usual = spec.settings.get("unknown_share", 0)
    # Less three standard deviations, so that a few odd texts on a quiet night raise no alarm.
    if unknown - 3 * unknown**0.5 > (usual + DRIFT_SHARE) * tokens:
        shares = f"{unknown / tokens:.0%} of the new tokens, against {usual:.0%} when it was fitted"
        shown[f"{_UNKNOWN} ({shares}): the texts have drifted, so give --refit"] = unknown
    return shown


class _TokenCounter(dict[str, list[int]]):
    """Counts the tokens of texts. It keeps each word's tokens, since tokenising takes longest."""

    def __init__(self, spec: EncoderSpec) -> None:
        settings, teacher = teacher_of(spec).settings, loading.load(teacher_of(spec))
        assert isinstance(teacher, WindowedEncoder)
        self.teacher, self.tokenizer = teacher, teacher.tokenizer()
        self.limit: int = settings["max_tokens"] * settings["windows"]
        self._width = self.tokenizer.get_vocab_size()

    def __missing__(self, word: str) -> list[int]:
        # Byte-level tokenizers count the space before a word as part of it.
        ids: list[int] = self.tokenizer.encode(f" {word}", add_special_tokens=False).ids
        if len(self) >= _CACHED_WORDS:
            self.clear()
        if len(word) <= _CACHED_CHARACTERS:
            self[word] = ids
        return ids

    def __call__(self, texts: Sequence[str]) -> sparse.csr_array:
        limit, tokens_of = self.limit, self.__getitem__
        ids: list[int] = []
        ends = [0]
        for text in texts:
            words = text[: limit * CHARACTERS_PER_TOKEN].split()[:limit]
            ids += chain.from_iterable(map(tokens_of, words))
            del ids[ends[-1] + limit :]
            ends.append(len(ids))
        parts = np.ones(len(ids), np.float32), np.array(ids, np.int32), np.array(ends, np.int32)
        counts = sparse.csr_array(parts, (len(texts), self._width))
        counts.sum_duplicates()
        return counts
