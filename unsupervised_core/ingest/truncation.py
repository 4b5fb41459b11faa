"""Find a stored file that now ends in the middle of a record.

A last record without a line end proves nothing, since many programs write none. It was cut off if
it is the start of a row that the store has from that file, and the input no longer has that row.
A file that was cut exactly between two records looks like a shortened one, and passes this check.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from posixpath import basename
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.context import Context, Part, RunState
from unsupervised_core.engine.tasks import map_grouped
from unsupervised_core.ingest.parts import is_input, read_identities
from unsupervised_core.sources.columns.cells import as_text, find_column, name_key, name_keys
from unsupervised_core.sources.protocol import UnterminatedRow
from unsupervised_core.sources.records import HASH, INPUT
from unsupervised_core.store.files import Files
from unsupervised_core.types import Layout

# A cut takes the file's last rows with it. A few are looked for, since some may have copies.
_LAST_ROWS = 8
# A shorter record may be the start of another by chance, as 12 is of 123.
_MIN_PREFIX_CHARS = 20


class _PrefixMatch(NamedTuple):
    """A stored row that starts with a file's last record."""

    row: int
    digest: bytes
    is_equal: bool


def truncated_sources(
    context: Context, state: RunState, endings: Mapping[str, Sequence[UnterminatedRow]]
) -> list[str]:
    """The sources that are cut off, among those whose last record has no line end."""
    previous, files = context.plan.previous, context.workspace.files
    if not (previous and endings):
        return []
    # The input may have moved or be spelled in another way, so a unique file name is enough.
    names = Counter(basename(it.name) for it in context.plan.dataset.partitions)
    known_as = {basename(it) if names[basename(it)] == 1 else it: it for it in endings}
    compare = partial(_compare, files, known_as, endings, previous.features.layout)
    matches: dict[str, list[_PrefixMatch]] = {}
    for found in map_grouped(compare, [it for it in state.parts if it.segment]):
        for source, some in found.items():
            matches.setdefault(source, []).extend(some)
    longer = {source: _longer(it, endings[source][-1].row) for source, it in matches.items()}
    if not (wanted := set().union(*longer.values())):
        return []
    present = partial(_present, files, state.skipped, pa.array(wanted, HASH))
    gone = wanted.difference(*map_grouped(present, state.parts))
    return sorted(source for source in longer if longer[source] & gone)


def _longer(matches: Sequence[_PrefixMatch], row: int) -> set[bytes]:
    """The digests of the stored rows that the file's last record, in this row, may be cut from.

    There are none if the record is a whole stored row that has stayed in its place or moved up.
    """
    equal = max((it.row for it in matches if it.is_equal), default=-1)
    later = [it for it in sorted(matches) if it.row > equal and equal < row]
    return {it.digest for it in later[-_LAST_ROWS:]}


def _compare(
    files: Files,
    known_as: Mapping[str, str],
    endings: Mapping[str, Sequence[UnterminatedRow]],
    layout: Layout,
    part: Part,
) -> dict[str, list[_PrefixMatch]]:
    """For each source, one segment's rows that start with that source's last record."""
    provenance = files.read_table(part.entries, ["source", "row"])
    coded = provenance["source"].combine_chunks().dictionary_encode()
    now = [known_as.get(it) or known_as.get(basename(it)) for it in coded.dictionary.to_pylist()]
    sources = pa.array(now, pa.string()).take(coded.indices)
    own = pa.table({"source": sources, "position": pa.arange(0, len(provenance))}).drop_null()
    if not len(own):
        return {}
    stored = files.read_table(part.content).append_column("row", provenance["row"])
    groups = own.group_by("source").aggregate([("position", "list")])
    return {
        source: [
            match
            for ending in endings[source]
            for match in _matches(stored.take(positions.values), ending, layout)
        ]
        for source, positions in zip(
            groups["source"].to_pylist(), groups["position_list"], strict=True
        )
    }


def _matches(rows: pa.Table, ending: UnterminatedRow, layout: Layout) -> list[_PrefixMatch]:
    """The last of a file's stored rows that start with its last record."""
    if not ending.cells:
        return _last(rows)
    *earlier, (last_name, last_cell) = ending.cells
    # A row is known by its id or its features. Other cells, such as the export's time, may change.
    ids = [it for it in earlier if name_key(it[0]) in name_keys([layout.id_column])]
    features = name_keys(column.name for column in layout.columns)
    known = ids or [it for it in earlier if name_key(it[0]) in features]
    for name, cell in known:
        if (column := _cells(rows, name)) is not None:  # Vectors are not kept as written.
            rows = rows.filter(pc.equal(column, cell))
    column = _cells(rows, last_name)
    if column is None or (ending.is_broken and ids):
        return _last(rows) if ending.is_broken else []
    started = pc.starts_with(column, last_cell)
    if ending.is_broken:
        return _last(rows.filter(started))
    longer = rows.filter(pc.and_(started, pc.not_equal(column, last_cell)))
    if not ids and len(last_cell) + sum(len(cell) for _, cell in known) < _MIN_PREFIX_CHARS:
        longer = longer.filter(pc.field("row") == ending.row)
    return _last(longer) + _last(rows.filter(pc.equal(column, last_cell)), is_equal=True)


def _last(rows: pa.Table, *, is_equal: bool = False) -> list[_PrefixMatch]:
    last = rows.select(["row", "digest"]).sort_by("row")[-_LAST_ROWS:]
    return [_PrefixMatch(**it, is_equal=is_equal) for it in last.to_pylist()]


def _cells(rows: pa.Table, name: str) -> pa.Array | None:
    [column] = find_column(rows, [INPUT + name])
    return None if column is None else as_text(column)


def _present(files: Files, skipped: Mapping[str, int], wanted: pa.Array, part: Part) -> set[bytes]:
    """Those of the wanted digests that the input has in this part."""
    digests = read_identities(files, part, ["digest"])["digest"]
    digests = digests.filter(is_input(files, part, skipped))
    return set(digests.filter(pc.is_in(digests, wanted)).unique().to_pylist())
