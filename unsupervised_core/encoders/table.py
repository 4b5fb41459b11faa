"""The encoder `table`: numbers and dates are scaled, categories one-hot encoded, and gaps filled.

A number or a date (as Unix time) takes one dimension, as `scaling` says. A category column takes
one for each of its 64 commonest values, and rarer ones share 32 more by feature hashing (Weinberger
et al., 2009). A gap takes the column's mean. The fit is kept until `--refit`: a category that
appears later is hashed like a rare one, or is all zeros in a column that had no rare ones.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unsupervised_core.encoders import base, scaling
from unsupervised_core.encoders.base import BatchEncoder, Embeddings
from unsupervised_core.types import Arrays, EncoderSpec, Floats, Layout

# The commonest categories of a column get a dimension each. All others share RARE_DIMS more, in
# which each has a unit vector hashed from its name, so that they too lie apart from each other.
COMMON_CATEGORIES = 64
RARE_DIMS = 32
# The years 1 to 9999 in Unix seconds. Python and spreadsheets hold no date outside them.
DATE_RANGE = (-62_135_596_800, 253_402_300_799)


def describe(layout: Layout) -> EncoderSpec:
    columns = [[column.name, column.role] for column in layout.columns]
    settings: dict[str, Any] = {"family": "table", "columns": columns}
    roles = {role for _, role in columns}
    if roles != {"category"}:  # A store without this was only standardised, so it is fitted again.
        settings["scaling"] = "robust"
    steps = {"number": "numbers standardised", "date": "dates as numbers"}
    steps["category"] = "categories encoded"
    return EncoderSpec(
        name="table",
        description="the table's " + ", ".join(steps[role] for role in steps if role in roles),
        metric="euclidean",
        fingerprint=base.fingerprint(settings),
        settings=settings,
    )


def fit(spec: EncoderSpec, sample: Iterable[Mapping[str, Any]]) -> tuple[EncoderSpec, Arrays]:
    rows = list(sample)
    learned = [
        (CategoryColumn if role == "category" else NumberColumn).learn([row[name] for row in rows])
        for name, role in spec.settings["columns"]
    ]
    arrays = {"columns": base.pack(learned)}
    dims = TableEncoder(spec, arrays).dims
    digest = base.fingerprint(spec.settings, arrays=arrays)
    fitted = replace(spec, dims=dims, fingerprint=digest, task_rows=base.task_rows_for(dims))
    return base.check_dims(fitted), arrays


class NumberColumn:
    """A column of numbers or dates. A gap takes the mean."""

    dims = 1

    def __init__(self, **learned: Any) -> None:
        self._scale = None if learned["mean"] is None else scaling.Scale(**learned)

    @staticmethod
    def learn(cells: Sequence[float | None]) -> dict[str, Any]:
        values = np.array(cells, np.float64)
        values = values[np.isfinite(values)]
        with np.errstate(over="ignore"):  # of distances between values near the greatest float
            return asdict(scaling.fit(values)) if len(values) else {"mean": None}

    def encode(self, cells: Sequence[float | None], counts: Counter[str]) -> NDArray[Any]:
        values = np.array(cells, np.float64)
        gaps = np.isnan(values)
        counts["gaps filled"] += int(gaps.sum())
        if self._scale is None:  # nothing is known of its scale, so it cannot count
            return np.zeros((len(values), 1))
        if (codes := self._scale.is_code(values)).any():
            counts["codes such as 9999 taken as gaps"] += int(codes.sum())
        return np.where(gaps | codes, 0, self._scale.encode(values))[:, None]

    def decode(self, block: Floats) -> list[Any]:
        if self._scale is None:
            return [None] * len(block)
        return self._scale.decode(block[:, 0].astype(np.float64)).tolist()


class CategoryColumn:
    """A column of categories. A gap takes the mean too: each category's share."""

    def __init__(self, names: list[str], shares: list[float], has_rare: bool) -> None:
        self._names, self._shares, self._has_rare = names, shares, has_rare
        self._dimensions = {name: at for at, name in enumerate(names)}
        self.dims = max(1, len(names)) + RARE_DIMS * has_rare

    @staticmethod
    def learn(cells: Sequence[str | None]) -> dict[str, Any]:
        seen = Counter(cell for cell in cells if cell is not None)
        names = sorted(seen, key=lambda name: (-seen[name], name))[:COMMON_CATEGORIES]
        total = seen.total()
        shares = [seen[name] / total for name in names]
        return {"names": names, "shares": shares, "has_rare": len(seen) > len(names)}

    def encode(self, cells: Sequence[str | None], counts: Counter[str]) -> NDArray[Any]:
        block = np.zeros((len(cells), self.dims), np.float32)
        for row, cell in enumerate(cells):
            if cell is None:
                block[row, : len(self._shares)] = self._shares
                counts["gaps filled"] += 1
            elif cell in self._dimensions:
                block[row, self._dimensions[cell]] = 1
            elif self._has_rare:
                digest = hashlib.shake_128(cell.encode()).digest(RARE_DIMS // 8)
                signs = np.unpackbits(np.frombuffer(digest, np.uint8)) * 2.0 - 1
                block[row, -RARE_DIMS:] = signs / RARE_DIMS**0.5
            else:
                counts["cells of a category that is new since the fit"] += 1
        return block

    def decode(self, block: Floats) -> list[Any]:
        """The commonest category; None where that is a rare one, whose name is not kept."""
        common, rare = np.split(block, [max(1, len(self._names))], axis=1)
        known = common.max(axis=1) > np.linalg.norm(rare, axis=1)
        best = common.argmax(axis=1)
        return [self._names[at] if ok else None for at, ok in zip(best, known, strict=True)]


class TableEncoder(BatchEncoder):
    def __init__(self, spec: EncoderSpec, arrays: Arrays) -> None:
        self._roles = dict(spec.settings["columns"])
        fitted = zip(self._roles.items(), base.unpack(arrays["columns"]), strict=True)
        self._columns: dict[str, NumberColumn | CategoryColumn] = {
            name: CategoryColumn(**learned) if role == "category" else NumberColumn(**learned)
            for (name, role), learned in fitted
        }
        self.dims = sum(column.dims for column in self._columns.values())

    def embed(self, batch: Sequence[Mapping[str, Any]]) -> Embeddings:
        counts: Counter[str] = Counter()
        with np.errstate(over="ignore"):  # an infinite vector is rejected further on
            blocks = [
                column.encode([row[name] for row in batch], counts)
                for name, column in self._columns.items()
            ]
            return Embeddings(np.hstack(blocks, dtype=np.float32), counts=counts)

    def decode(self, centroids: Floats) -> pa.Table:
        types = {"number": pa.float64(), "date": pa.timestamp("s"), "category": pa.string()}
        ends = np.cumsum([column.dims for column in self._columns.values()])
        result = {}
        for (name, column), end in zip(self._columns.items(), ends, strict=True):
            cells = column.decode(centroids[:, end - column.dims : end])
            if self._roles[name] == "date":
                cells = [it if it is None else round(np.clip(it, *DATE_RANGE)) for it in cells]
            result[name] = pa.array(cells, types[self._roles[name]])
        return pa.table(result)
