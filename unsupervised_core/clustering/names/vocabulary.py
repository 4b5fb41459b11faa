"""The table `vocabulary`: the words that name the clusters of a joint model, with their vectors.

A store keeps its vocabulary until a job gives another, and embeds each word once.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from unsupervised_core.context import Context, Plan
from unsupervised_core.errors import InputError
from unsupervised_core.features.words import as_phrase, embed_in_text_tower, is_joint
from unsupervised_core.limits import MAX_VOCABULARY
from unsupervised_core.numerics.distances import unit_rows
from unsupervised_core.numerics.threads import spans
from unsupervised_core.store.arrays import to_column, to_matrix
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Features
from unsupervised_core.types import Floats, StoredFile

BUILT_IN = Path(__file__).with_name("vocabulary.txt")
_LONGEST = 100  # characters of a word or phrase
_TASK_WORDS = 64
_TILE_ROWS = 512  # that are compared with all words at once


def read_vocabulary(features: Features, location: str) -> tuple[str, ...]:
    """The distinct lines of a file, without comments. An empty location is the built-in file."""
    if not is_joint(features):
        raise InputError(
            "--vocabulary names clusters of images under a joint image and text model. "
            "Add --features siglip, or leave it out."
        )
    try:
        text = (Path(location).expanduser() if location else BUILT_IN).read_text("utf-8-sig")
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"--vocabulary cannot be read as a file in UTF-8: {error}.") from None
    lines = (" ".join(line.split()) for line in text.splitlines())
    words = tuple(dict.fromkeys(it for it in lines if it and not it.startswith("#")))
    if not 2 <= len(words) <= MAX_VOCABULARY or max(map(len, words)) > _LONGEST:
        raise InputError(
            f"--vocabulary needs 2 to {MAX_VOCABULARY:,} lines, each with a word or phrase of "
            f"up to {_LONGEST} characters. Mend {location}."
        )
    return words


def keeps_vocabulary(plan: Plan) -> bool:
    """Whether the job asks for no other words than the store has."""
    return plan.vocabulary is None or plan.vocabulary == _stored_words(plan)


def _stored_words(plan: Plan) -> tuple[str, ...]:
    table = plan.previous.tables.get("vocabulary", ()) if plan.previous else ()
    parts = (Files.at(plan.job.out).read_table(file, ["word"]) for file in table)
    return tuple(word for part in parts for word in part["word"].to_pylist())


def current_vocabulary(context: Context, features: Features) -> StoredFile:
    """The last run's file if it still holds, and otherwise a new one."""
    from unsupervised_core.engine.tasks import Executor, call  # Planning does without Dask.

    plan, workspace = context.plan, context.workspace
    last = plan.previous.tables.get("vocabulary") if plan.previous else None
    if last and plan.reuses_vectors and keeps_vocabulary(plan):
        return last[0]
    words = plan.vocabulary or _stored_words(plan) or read_vocabulary(features, "")
    batches = [words[it] for it in spans(len(words), _TASK_WORDS)]
    tasks = [call(_embed, features, it) for it in batches]
    step, sizes = "Embedding the vocabulary", list(map(len, batches))
    vectors = np.concatenate(Executor(context.progress).compute(tasks, step, sizes, "words"))
    table = pa.table({"word": words, "vector": to_column(vectors)})
    return workspace.files.write_table(workspace.shared_path("vocabulary.parquet"), table)


def _embed(features: Features, words: Sequence[str]) -> Floats:
    return unit_rows(embed_in_text_tower(features, [as_phrase(features, it) for it in words]))


def nearest_words(files: Files, vocabulary: StoredFile, vectors: Floats) -> pa.ChunkedArray:
    table = files.read_table(vocabulary)
    words = to_matrix(table["vector"])
    best = [(vectors[it] @ words.T).argmax(axis=1) for it in spans(len(vectors), _TILE_ROWS)]
    return table["word"].take(np.concatenate(best))
