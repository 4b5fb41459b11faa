"""Tells ids, row numbers and serial numbers from the columns that say something of an item.

The id column is one named like `id` whose values are nearly all different, or one named like
`ticket_id` whose values all are. One that runs 1, 2, 3 is taken for a database key. One that counts
from 0, or starts again in each file, only numbers the rows.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.profiles import ColumnProfile
from unsupervised_core.sources.columns.sampling import TableSample

_ID = re.compile(r"_?(id|uu?id|guid|key|pk)(\.\$oid)?", re.IGNORECASE)
_ID_OF = re.compile(
    r"(?i:.*[ _.-](id|uu?id|guid|key)|(id|uuid)[ _-].*)|.*[a-z](Id|ID|Key)"
    r"|(?i:(user|customer|client|account|order|product|item|ticket|session|record|doc|response)id)"
)
_NUMBER_OF = re.compile(r"(?i:sku|serial|.*[ _.-](no\.?|nr|number|code))|.*[a-z](No|Number|Code)")
_PHONE_OR_BARCODE = re.compile(
    r"(.*[ _.-])?((tele)?phone|tel|mobile|fax|ean|upc|gtin|isbn|barcode|imei|ssn)"
    r"[ _.-]?(\d\d?|no\.?|number|code)?",
    re.IGNORECASE,
)
_POSTCODE = re.compile(r"(.*[ _.-])?(zip([ _-]?code)?|post(al)?[ _-]?code|plz)", re.IGNORECASE)
_INDEX = re.compile(r"unnamed: ?0([._]\d)?|__index_level_\d+__|level_0", re.IGNORECASE)
_COUNTER = re.compile(r"index|idx|i|n|#|no\.?|nr\.?|row([ _]?(number|num|no|nr))?", re.IGNORECASE)
_COMPARED_ROWS = 20  # at the start of each file
_SURE_COUNTER_ROWS = 8
_MIN_DIGITS = 7  # of a phone number or a bar code; a smaller "mobile" is a count
_REPEATED_ID_SHARE, _EMPTY_ID_SHARE = 0.1, 0.02


def is_named_id(profile: ColumnProfile) -> bool:
    return bool(_ID.fullmatch(profile.name))


def is_identifier(profile: ColumnProfile) -> bool:
    """Whether the column is named as the id of the item, or of some other thing."""
    return is_named_id(profile) or bool(_ID_OF.fullmatch(profile.name))


def is_named_counter(profile: ColumnProfile) -> bool:
    return is_identifier(profile) or any(n.fullmatch(profile.name) for n in (_INDEX, _COUNTER))


def is_postcode(profile: ColumnProfile) -> bool:
    return bool(_POSTCODE.fullmatch(profile.name)) and all(map(str.isdigit, profile.examples))


def is_serial(profile: ColumnProfile) -> bool:
    """Whether the cells are codes of single things: A-17, an order's number, a phone number."""
    if profile.holds == "numbers":
        if _PHONE_OR_BARCODE.fullmatch(profile.name):
            return all(sum(map(str.isdigit, cell)) >= _MIN_DIGITS for cell in profile.examples)
        is_named = bool(_NUMBER_OF.fullmatch(profile.name))
        return is_named and profile.distinct_share == 1 and all(map(str.isdigit, profile.examples))
    if not (profile.holds == "words" and profile.words == 1 and len(profile.text) > 1):
        return False  # before `examples`, which would print every vector of the sample
    coded = sum(any(map(str.isdigit, cell)) for cell in profile.examples)
    return coded > 0.9 * len(profile.examples) and profile.distinct_share > 0.9


def is_counter(profile: ColumnProfile) -> bool:
    """Whether the column numbers the rows, from 0 or 1, perhaps afresh for each group."""
    if _INDEX.fullmatch(profile.name):
        return True
    if profile.holds != "numbers" or not profile.is_plain_numbers:
        return False
    is_sure = is_named_counter(profile) or len(profile.text) >= _SURE_COUNTER_ROWS
    if float(profile.text[0].as_py()) not in (0, 1) or not is_sure:
        return False
    with np.errstate(invalid="ignore"):
        steps = np.diff(profile.text.cast(pa.float64()).to_numpy())
    # Each file, and each row that could not be read, may break the count.
    breaks = len(profile.chunks_by_partition) - 1 + len(steps) // 20
    return int((steps != 1).sum()) <= min(breaks, len(steps) // 2) and not profile.is_codes


def restarts_in_each_file(name: str, features: Sequence[str], sample: TableSample) -> bool:
    """Whether several files start with the same ids, and mostly give them different contents."""
    starts: dict[int, dict[str, list[str]]] = defaultdict(dict)
    for key in cells.name_keys([name, *features]) & sample.columns.keys():
        for at, (first, *_) in sample.columns[key].chunks_by_partition.items():
            starts[at][key] = cells.as_text(first[:_COMPARED_ROWS]).to_pylist()
    contents: dict[str, list[tuple[str, ...]]] = defaultdict(list)
    for columns in starts.values():
        ids = columns.pop(cells.name_key(name), [])
        for id, *row in zip(ids, *(columns[key] for key in sorted(columns)), strict=False):
            contents[id].append(tuple(row))
    differ = [len(set(rows)) > 1 for rows in contents.values() if len(rows) > 1]
    return 2 * sum(differ) > len(differ)


def is_running_number(profile: ColumnProfile) -> bool:
    """Whether the first column counts up from a number that is no age or year, such as 1001."""
    if profile.position or profile.holds != "numbers" or not profile.is_plain_numbers:
        return False
    values = profile.text.cast(pa.float64()).to_numpy()
    if len(values) < _SURE_COUNTER_ROWS or values[0] < 100 or 1500 <= values[0] < 2100:
        return False
    return bool((values == values[0] + np.arange(len(values))).all())


def find_id(profiles: Sequence[ColumnProfile], sample: TableSample) -> ColumnProfile | None:
    """The column that is clearly an id."""
    found = [p for p in profiles if is_identifier(p) and _holds_ids(p, sample)]
    plain = sorted(filter(is_named_id, found), key=lambda p: p.name.casefold() != "id")
    if plain or len(found) == 1:
        return (plain or found)[0]
    return next((profile for profile in found if profile.position == 0), None)


def _holds_ids(profile: ColumnProfile, sample: TableSample) -> bool:
    if profile.holds not in ("numbers", "words", "mixed", "dates"):
        return False
    # A database's keys start at 1 and never repeat. A data frame's index starts at 0.
    if is_counter(profile) and (float(profile.text[0].as_py()) != 1 or profile.distinct_share < 1):
        return False
    if profile.is_extra or profile.words >= 3:
        return False
    # "NA" is missing in a measurement, but it can be an id.
    texts = (map(cells.as_text, chunks) for chunks in profile.chunks_by_partition.values())
    ids = [it.filter(pc.not_equal(it, "")) for it in map(pa.concat_arrays, map(list, texts))]
    empty = sample.rows - sum(map(len, ids))
    if not is_named_id(profile):
        # A customer's id may be unique among the first orders and no further.
        is_sure = profile.position == 0 or sample.is_complete
        return is_sure and len(pa.concat_arrays(ids).unique()) == sample.rows
    # Exports of two days may overlap, and a few repeats are for --on-repeat to settle.
    repeats = sum(len(some) - len(some.unique()) for some in ids)
    return (
        empty <= max(1, _EMPTY_ID_SHARE * sample.rows)
        and repeats <= max(1, _REPEATED_ID_SHARE * sample.rows)
        and 2 * (empty + repeats) <= sample.rows
    )
