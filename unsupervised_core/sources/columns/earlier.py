"""What a later run keeps of the columns that the store's earlier runs chose."""

from collections.abc import Sequence

from unsupervised_core.job import Job
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.choices import Choice
from unsupervised_core.types import Kind, Layout


def ever_excluded(found: Sequence[str], job: Job, previous: Layout | None) -> tuple[str, ...]:
    """Stored items may still have a column that tonight's job or tonight's input lacks."""
    earlier = previous.excluded if previous else ()
    names = [*earlier, *found, *cells.spread(job.exclude, cells.name_keys(found))]
    return tuple(sorted({cells.name_key(name): name.strip() for name in reversed(names)}.values()))


def stands(previous: Layout, job: Job, kind: Kind | None) -> bool:
    """Whether the job names no other features than the earlier run's."""
    before = [cells.name_key(column.name) for column in previous.columns]
    excluded = cells.name_keys(cells.spread(job.exclude, before))
    if kind not in (None, previous.kind) or (before and set(before) <= excluded):
        return False
    if job.columns:
        return cells.name_keys(cells.spread(job.columns, before)) - excluded == set(before)
    named = cells.spread(job.text_column, before)
    named += [name for name in (job.image_column, job.vector_column) if name]
    return not named or list(map(cells.name_key, named)) == before


def as_before(previous: Layout, excluded: set[str]) -> Choice:
    kept = [c for c in previous.columns if cells.name_key(c.name) not in excluded]
    kept = kept or list(previous.columns)
    is_by_column = previous.kind == "vector" and kept and kept[0].role != "vector"
    return Choice(previous.kind, kept, len(kept) if is_by_column else previous.dims)
