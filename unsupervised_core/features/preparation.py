"""Fit the preparation of texts: find their boilerplate, and check the language of the rest.

This happens on a store's first run and with --refit, on samples of the whole input.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core import encoders
from unsupervised_core.context import Context, Part
from unsupervised_core.encoders.base import WindowedEncoder, fingerprint
from unsupervised_core.engine.tasks import Executor, call, share, tree_reduce
from unsupervised_core.features.embedding import cleaner_of
from unsupervised_core.features.tasks import load_rows
from unsupervised_core.ingest.parts import read_matches
from unsupervised_core.modalities.text import boilerplate, language
from unsupervised_core.modalities.text.cleaning import SEARCHED_CHARACTERS, Cleaner
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Features, Preparation
from unsupervised_core.store.workspace import Workspace

SAMPLE_BYTES = 16 << 20  # with markup, which can be most of a text
LANGUAGE_TEXTS = 500


@dataclass(frozen=True)
class _TextSample:
    # `hash` and `text` of the texts with the least hashes: equal texts count once, in any order.
    distinct: pa.Table
    drawn: list[str]  # rows at random and without markup, for the shares of the languages


def prepare(context: Context, features: Features, parts: list[Part]) -> tuple[Features, list[Part]]:
    """Return the prepared features, and the parts without the stored vectors that they change."""
    plan, workspace, executor = context.plan, context.workspace, Executor(context.progress)
    rows = sum(part.rows for part in parts)
    samples = [
        call(_sample, workspace.files, part, LANGUAGE_TEXTS / rows, (plan.job.seed, number))
        for number, part in enumerate(parts)
    ]
    fitting = call(_fit, tree_reduce(_merge, samples))
    [(passages, texts)] = executor.compute([fitting], "Finding boilerplate", [rows])
    stored = None
    if passages:
        table = pa.table({"passage": list(passages), "share": list(passages.values())})
        stored = workspace.files.write_table(workspace.shared_path("boilerplate.parquet"), table)
    encoder = encoders.check_language(
        features.encoder, plan.job, features.layout, texts, not plan.previous, context.progress
    )
    digest = fingerprint(list(passages), encoder.settings.get("windows"))
    features = replace(features, encoder=encoder, preparation=Preparation(digest, stored))
    if not (plan.previous and plan.reuses_vectors):
        return features, parts

    last = plan.previous.features
    shared = share(workspace), share(last), share(features)
    checks = [call(_invalidate_changed, *shared, part, it) for it, part in enumerate(parts)]
    checked = executor.compute(checks, "Checking stored vectors", [it.rows for it in parts])
    # Where no vector changes, the clusters and the index go on from the last run's.
    before = last.preparation.fingerprint if last.preparation else ""
    digest = fingerprint(before, digest) if any(checked) else before
    parts = [changed or part for changed, part in zip(checked, parts, strict=True)]
    return replace(features, preparation=Preparation(digest, stored)), parts


def _sample(files: Files, part: Part, fraction: float, seed: Sequence[int]) -> _TextSample:
    rows = load_rows(files, part)
    texts = pc.utf8_slice_codeunits(rows["content"], 0, SEARCHED_CHARACTERS).cast(pa.large_string())
    drawn = texts.filter(np.random.default_rng(seed).random(len(rows)) < fraction).to_pylist()
    visible = [Cleaner.strip_markup(text)[: boilerplate.TEXT_CHARACTERS] for text in drawn]
    return _merge(_TextSample(pa.table({"hash": rows["hash"], "text": texts}), visible))


def _merge(*samples: _TextSample) -> _TextSample:
    rows = pa.concat_tables(it.distinct for it in samples)
    positions = pc.index_in(rows["hash"].unique().sort()[: boilerplate.SAMPLE_TEXTS], rows["hash"])
    sizes = np.cumsum(pc.binary_length(rows["text"]).take(positions).to_numpy())
    distinct = rows.take(positions[: np.searchsorted(sizes, SAMPLE_BYTES) + 1])
    return _TextSample(distinct, [text for it in samples for text in it.drawn])


def _fit(sample: _TextSample) -> tuple[dict[str, float], list[str]]:
    """The passages, and the beginnings of the drawn texts without them."""
    passages = boilerplate.find_boilerplate(sample.distinct["text"].to_pylist())
    cleaner = Cleaner(list(passages))
    return passages, [cleaner.beginning(text, language.CHARACTERS) for text in sample.drawn]


def _invalidate_changed(
    workspace: Workspace, last: Features, features: Features, part: Part, number: int
) -> Part | None:
    """The part without the stored vectors of texts that are now cleaned otherwise, if any are."""
    files = workspace.files
    before, now = cleaner_of(files, last) or str, cleaner_of(files, features) or str
    # A store without the setting `windows` has read only the start of a long text.
    reads_more = last.encoder.settings.get("windows") != features.encoder.settings.get("windows")
    encoder = encoders.load(features.encoder) if reads_more else None
    is_long = encoder.is_long if isinstance(encoder, WindowedEncoder) else lambda text: False
    texts = load_rows(files, part)["content"].to_pylist()
    changed = pa.array([(text := now(it)) != before(it) or is_long(text) for it in texts])
    if not changed.true_count:
        return None
    matches = read_matches(files, part)
    stored = pc.if_else(changed, None, matches["vector_segment"])
    matches = matches.drop_columns("vector_segment").append_column("vector_segment", stored)
    written = files.write_table(workspace.scratch_path(f"prepared-{number:05d}.parquet"), matches)
    return replace(part, matches=written, to_embed=stored.null_count)
