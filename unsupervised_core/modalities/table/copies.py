"""TEMPORARY: see `matching`."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.duplicates.tasks.inputs import Chunk, Scene
from unsupervised_core.sources.columns import dates
from unsupervised_core.sources.columns.cells import as_text, name_key, name_keys
from unsupervised_core.sources.columns.contents import hash_rows
from unsupervised_core.sources.records import HASH, INPUT, UNSTORED
from unsupervised_core.store.files import Files
from unsupervised_core.store.findings import Columns
from unsupervised_core.types import Doubles, Integers, Layout, StoredFile

# These match a name in lower case, without its spaces and punctuation.
_FRAME_INDEX = re.compile(r"unnamed0\d?|indexlevel\d+|level0")
_SOURCE, _NUMBER = r"(source|src|file|csv|orig|original)?", r"(number|num|no|nr|index|idx)?"
_POSITION = re.compile(rf"{_SOURCE}((row|line){_NUMBER}|rowid|index|idx)")
# These names may also be those of a count or a key, so their values must do more than not repeat.
_COUNTER = re.compile(
    rf"{_SOURCE}(rec|record|seq|sequence){_NUMBER}|i|n|rn|no|nr|s[lr]?no|counter|column1|"
)
_TIME = r"(at|on|date|time|stamp|ts|dts?|dttm|utc|epoch|ms)"
_LOAD_TIME = re.compile(
    r"(airbyte|fivetran|sdc|dbt|etl|elt|dwh?|meta|sys|last|row|record|data|file|date|time){0,3}"
    r"(load|ingest(ion)?|import|export|extract(ion)?|sync|scrape?|crawl|fetch|download|retriev"
    rf"|emitt|etl|elt|dwh?|batch)(ed|(ed)?{_TIME}{{1,3}})"
    rf"|(airbyte|fivetran|sdc|etl|elt|dwh?)(run|insert|creat|updat|process|receiv)e?d?{_TIME}{{1,3}}"
)
_COUNTING = 0.8  # of a row number's steps are +1. Each new file or deleted row breaks the count.
# A Unix time, or digits such as 20240131. A smaller "load_time" is a duration.
_NUMBERED_TIME = re.compile(r"[12]\d{9,18}(\.\d+)?|[12](\.\d+)?e\+(9|1\d)|20\d{6}")
_SAMPLED_CELLS = 20
# A number that went through other units or a narrower type keeps four digits, and gains decimals.
_CONVERSION_ERROR, _GAINED_DECIMALS = 1e-3, 2
_FLOAT32_ERROR = 2.0**-24  # the most that rounding to float32 changes a number, as a share of it
_CENTS = 2  # decimals that a price has without any conversion
_WRITTEN_DECIMALS = 4  # A number with more was computed or measured, so every digit of it counts.


def ids_count(layout: Layout) -> bool:
    """Whether two ids make two items, as they do for rows. An embedding is like its text."""
    is_row = layout.kind == "table" or any(it.role == "number" for it in layout.columns)
    is_position = layout.ids_count_rows and _POSITION.fullmatch(_word(layout.id_column or ""))
    return is_row and layout.id_column is not None and not is_position


def vote(files: Files, layout: Layout, content: StoredFile, items: int) -> Counter[str]:
    """For each input column, a segment's rows if it is a row number or load time, else minus."""
    with files.parquet(content) as parquet:
        names = parquet.schema_arrow.names
    votes = Counter({UNSTORED: -content.rows} if UNSTORED in names else {})
    for name in (it for it in names if it.startswith(INPUT)):
        key = name_key(name.removeprefix(INPUT))
        word = _word(key)
        is_ignored = bool(_FRAME_INDEX.fullmatch(word))
        if any(it.fullmatch(word) for it in (_POSITION, _COUNTER, _LOAD_TIME)):
            cells = _filled(files.read_table(content, [name])[name]).drop_null()
            if not len(cells):
                continue
            if _LOAD_TIME.fullmatch(word):
                is_ignored = _are_times(cells)
            else:
                is_ignored = _count_rows(cells, np.inf if _POSITION.fullmatch(word) else items)
        votes[key] = content.rows if is_ignored else -content.rows
    for key in name_keys([layout.id_column]):
        del votes[key]
    return votes


def choose_columns(layout: Layout, votes: Sequence[Counter[str]]) -> Columns:
    total: Counter[str] = Counter()
    for it in votes:
        total.update(it)
    features = name_keys(column.name for column in layout.columns)
    ignored = {key for key, count in total.items() if count > 0}
    if layout.kind != "table" or features <= ignored:
        ignored -= features
    return Columns(tuple(sorted(total.keys() - features - ignored)), tuple(sorted(ignored)))


def needs_forms(scene: Scene) -> bool:
    """Whether the hash of the features' cells is not what two equal rows have in common."""
    return bool(scene.columns.compared) or _ignores_features(scene)


def write_forms(scene: Scene, chunk: Chunk) -> Chunk:
    """Hash all that counts of each row, as the chunk's signatures."""
    rows = _read(scene, chunk)
    cells, seeds = _left_out(rows), rows["hash"].to_pylist()
    if _ignores_features(scene):
        cells, seeds = (
            cells | _features(scene, rows, "category", "date", "number"),
            [b""] * len(rows),
        )
    forms = pa.table({"signature": pa.array(hash_rows(cells, seeds), HASH)})
    file = scene.files.write_table(f"{scene.folder}/cells-{chunk.number}", forms)
    return replace(chunk, signatures=file)


def describe(scene: Scene, chunk: Chunk, positions: Integers) -> tuple[list[bytes], list[bytes]]:
    """For some rows, a hash of the cells that must be equal, and their numbers as float64."""
    rows = _read(scene, chunk).take(positions)
    cells = _left_out(rows) | _features(scene, rows, "category", "date")
    numbers = _features(scene, rows, "number").values()
    matrix = np.array([it.to_numpy(zero_copy_only=False) for it in numbers], np.float64)
    by_row = matrix.reshape(len(numbers), len(rows)).T
    return hash_rows(cells, [b""] * len(rows)), [row.tobytes() for row in by_row]


def same_numbers(these: Doubles, those: Doubles) -> bool:
    """Whether two rows' numbers are equal, but for the errors of a conversion."""
    if not np.allclose(these, those, _CONVERSION_ERROR, 0, equal_nan=True):
        return False
    pairs = np.stack([these, those], axis=1)[np.abs(these - those) > 0].tolist()
    return not pairs or 2 * sum(map(_is_converted, pairs)) > len(pairs)


def _is_converted(pair: Sequence[float]) -> bool:
    """Whether one of two near numbers was computed from the other. 100.01 and 100.02 were not."""
    one, other = map(_written, pair)
    few, many = sorted(len(it.partition(".")[2]) for it in (one, other))
    if few > _WRITTEN_DECIMALS:
        return math.isclose(*pair, rel_tol=_FLOAT32_ERROR)
    return one == other or (many > _CENTS and many - few >= _GAINED_DECIMALS)


def _written(number: float) -> str:
    """A number's digits, without those that a column of float32 has added."""
    narrow = np.float32(number)
    is_narrow = float(narrow) == number and not number.is_integer()
    return np.format_float_positional(narrow if is_narrow else number)


def _word(name: str) -> str:
    return re.sub(r"[\W_]", "", name_key(name))


def _ignores_features(scene: Scene) -> bool:
    return any(name_key(column.name) in scene.columns.ignored for column in scene.layout.columns)


def _read(scene: Scene, chunk: Chunk) -> pa.Table:
    content, compared = chunk.segment.content, {INPUT + it for it in scene.columns.compared}
    with scene.files.parquet(content) as parquet:
        names = [it for it in parquet.schema_arrow.names if name_key(it) in {*compared, UNSTORED}]
    features = ["content"] if scene.layout.kind == "table" else []
    return scene.files.read_table(content, ["hash", *features, *names])


def _left_out(rows: pa.Table) -> dict[str, pa.Array]:
    names = (it for it in rows.column_names if it.startswith((INPUT, UNSTORED)))
    return {name: _filled(rows[name]) for name in names}


def _features(scene: Scene, rows: pa.Table, *roles: str) -> dict[str, pa.Array]:
    if scene.layout.kind != "table":
        return {}
    content, ignored = rows["content"].combine_chunks(), scene.columns.ignored
    names = (it.name for it in scene.layout.columns if it.role in roles)
    return {name: content.field(name) for name in names if name_key(name) not in ignored}


def _filled(column: pa.ChunkedArray) -> pa.Array:
    """Cells as text, since files may disagree on a column's type. An empty cell is null."""
    text = pc.utf8_trim_whitespace(as_text(column.combine_chunks()))
    return pc.if_else(pc.equal(text, ""), None, text)


def _count_rows(cells: pa.Array, rows: float) -> bool:
    """Whether these whole numbers count up by one, or are distinct places among so many rows."""
    if not pc.all(pc.match_substring_regex(cells, r"^\d{1,15}(\.0+)?$")).as_py():
        return False
    values = cells.cast(pa.float64()).to_numpy()
    is_shuffled = len(np.unique(values)) == len(values) and _COUNTING * values.max() <= rows
    return bool(is_shuffled or (np.diff(values) == 1).sum() >= _COUNTING * (len(values) - 1))


def _are_times(cells: pa.Array) -> bool:
    sample = cells[:_SAMPLED_CELLS].to_pylist()
    return all(_NUMBERED_TIME.fullmatch(cell) or dates.readings(cell) for cell in sample)
