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
from unsupervised_core.encoders.base import fingerprint
from unsupervised_core.engine.executor import compute
from unsupervised_core.engine.tasks import call, merged, share
from unsupervised_core.features.embedding import cleaner_of
from unsupervised_core.features.tasks import Slice, load_rows
from unsupervised_core.modalities.text import boilerplate, language
from unsupervised_core.modalities.text.cleaning import SEARCHED_CHARACTERS, Cleaner
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Features, Preparation
from unsupervised_core.store.workspace import Workspace

SAMPLE_BYTES = 16 << 20  # with markup, which can be most of a text
LANGUAGE_TEXTS = 500


@dataclass(frozen=True)
class _Sample:
    # `hash` and `text` of the texts with the least hashes: equal texts count once, in any order.
    distinct: pa.Table
    drawn: list[str]  # rows at random and without markup, for the shares of the languages


def prepare(context: Context, made: Features, parts: list[Part]) -> tuple[Features, list[Part]]:
    """Return the prepared features, and the parts without the stored vectors that they change."""
    plan, space = context.plan, context.space
    rows = sum(part.fates.rows for part in parts)
    samples = [
        call(_sample, space.files, part, LANGUAGE_TEXTS / rows, (plan.job.seed, number))
        for number, part in enumerate(parts)
    ]
    fitting = call(_fit, merged(_merge, samples))
    [(passages, texts)] = compute([fitting], [rows], context.progress, "Finding boilerplate")
    stored = None
    if passages:
        table = pa.table({"passage": list(passages), "share": list(passages.values())})
        stored = space.files.write_table(space.shared("boilerplate.parquet"), table)
    encoder = encoders.check_language(
        made.encoder, plan.job, made.layout, texts, not plan.previous, context.progress
    )
    digest = fingerprint(list(passages), encoder.settings.get("windows"))
    made = replace(made, encoder=encoder, preparation=Preparation(digest, stored))
    if not (plan.previous and plan.reuses_vectors):
        return made, parts

    last = plan.previous.features
    shared = share(space), share(last), share(made)
    checked = compute(
        [call(_drop_changed, *shared, part, number) for number, part in enumerate(parts)],
        [part.fates.rows for part in parts],
        context.progress,
        "Checking stored vectors",
    )
    # Where no vector changes, the clusters and the index go on from the last run's.
    before = last.preparation.fingerprint if last.preparation else ""
    digest = fingerprint(before, digest) if any(checked) else before
    parts = [changed or part for changed, part in zip(checked, parts, strict=True)]
    return replace(made, preparation=Preparation(digest, stored)), parts


def _sample(files: Files, part: Part, fraction: float, seed: Sequence[int]) -> _Sample:
    rows = load_rows(files, Slice(part, 0, part.fates.rows))
    texts = pc.utf8_slice_codeunits(rows["content"], 0, SEARCHED_CHARACTERS).cast(pa.large_string())
    drawn = texts.filter(np.random.default_rng(seed).random(len(rows)) < fraction).to_pylist()
    shown = [Cleaner.strip_markup(text)[: boilerplate.TEXT_CHARACTERS] for text in drawn]
    return _merge(_Sample(pa.table({"hash": rows["hash"], "text": texts}), shown))


def _merge(*samples: _Sample) -> _Sample:
    rows = pa.concat_tables(it.distinct for it in samples)
    places = pc.index_in(rows["hash"].unique().sort()[: boilerplate.SAMPLE_TEXTS], rows["hash"])
    sizes = np.cumsum(pc.binary_length(rows["text"]).take(places).to_numpy())
    distinct = rows.take(places[: np.searchsorted(sizes, SAMPLE_BYTES) + 1])
    return _Sample(distinct, [text for it in samples for text in it.drawn])


def _fit(sample: _Sample) -> tuple[dict[str, float], list[str]]:
    """The passages, and the beginnings of the drawn texts without them."""
    passages = boilerplate.find_boilerplate(sample.distinct["text"].to_pylist())
    cleaner = Cleaner(list(passages))
    return passages, [cleaner.beginning(text, language.CHARACTERS) for text in sample.drawn]


def _drop_changed(
    space: Workspace, last: Features, made: Features, part: Part, number: int
) -> Part | None:
    """The part with no stored vector for the texts that are now read otherwise, if it has any."""
    files = space.files
    before, now = cleaner_of(files, last) or str, cleaner_of(files, made) or str
    is_long = encoders.read_further(last.encoder, made.encoder)
    texts = load_rows(files, Slice(part, 0, part.fates.rows))["content"].to_pylist()
    changed = pa.array([(text := now(it)) != before(it) or is_long(text) for it in texts])
    if not changed.true_count:
        return None
    fates = files.read_table(part.fates)
    donors = pc.if_else(changed, None, fates["donor_segment"])
    fates = fates.set_column(fates.column_names.index("donor_segment"), "donor_segment", donors)
    written = files.write_table(space.scratch(f"fates-prepared-{number:05d}.parquet"), fates)
    return replace(part, fates=written, to_embed=donors.null_count)
