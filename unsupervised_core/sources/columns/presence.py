"""Fails a run if one of the input's partitions lacks a feature column that others have."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from unsupervised_core.errors import InputError
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.protocol import Partition, RowBatch
from unsupervised_core.types import Layout

# A JSON record may leave out any key. A file lacks it if, by the other files, it is this unlikely
# that none of its records has it.
_CHANCE = 1e-4
# A key that fewer records have is optional. Such keys come in spells, as a discount does, so a
# whole file without one shows nothing, unless another key has taken its place.
_REQUIRED_SHARE = 0.9


def is_lacking(
    is_schemaless: bool, rows: int, filled: int, among: int, *, has_new: bool = False
) -> bool:
    """Whether a file of so many rows, in which a column never occurs, lacks that column.

    The other files fill it in `filled` rows `among` theirs. `has_new` says that this file has a
    column which they have not.
    """
    is_expected = has_new or filled >= _REQUIRED_SHARE * among
    return not is_schemaless or (is_expected and (1 - filled / (among + 1)) ** rows < _CHANCE)


@dataclass(frozen=True)
class _PartitionColumns:
    is_schemaless: bool
    rows: int
    absent: frozenset[str]  # the needed columns that none of those rows has
    others: tuple[str, ...]  # its other columns, among which may be a new name


@dataclass
class ColumnPresence:
    """Which of the layout's columns each file has. Those of several tasks add up."""

    files: dict[str, _PartitionColumns] = field(default_factory=dict)
    filled: Counter[str] = field(default_factory=Counter)

    def record(self, rows: RowBatch, partition: Partition, layout: Layout) -> None:
        if not (layout.columns and len(rows.table)) or partition.is_matrix:
            return
        names = [*(column.name for column in layout.columns), *filter(None, [layout.id_column])]
        columns = dict(
            zip(map(cells.name_key, rows.table.column_names), rows.table.columns, strict=True)
        )
        found = {name: columns.get(cells.name_key(name)) for name in names}
        self.filled.update(
            {n: len(it) - it.null_count for n, it in found.items() if it is not None}
        )
        absent = frozenset(name for name in names if found[name] is None)
        known = cells.name_keys(names)
        others = tuple(it for it in rows.table.column_names if cells.name_key(it) not in known)
        seen = _PartitionColumns(partition.is_schemaless, len(rows.table), absent, others)
        self._join(partition.name, seen)

    def add(self, other: "ColumnPresence") -> None:
        self.filled.update(other.filled)
        for source, file in other.files.items():
            self._join(source, file)

    def _join(self, source: str, file: _PartitionColumns) -> None:
        if known := self.files.get(source):
            others = tuple(dict.fromkeys(known.others + file.others))
            file = _PartitionColumns(
                file.is_schemaless, known.rows + file.rows, known.absent & file.absent, others
            )
        self.files[source] = file

    def check(self) -> None:
        """Fail for the first file that lacks a column."""
        total = sum(file.rows for file in self.files.values())
        without: Counter[str] = Counter()
        beside: dict[str, set[str]] = {}  # the other columns of the files that have each column
        for file in self.files.values():
            without.update(dict.fromkeys(file.absent, file.rows))
        for absent, names in {(file.absent, file.others) for file in self.files.values()}:
            for name in without.keys() - absent:
                beside.setdefault(name, set()).update(names)
        for source, file in self.files.items():
            if lacking := [
                name
                for name in sorted(file.absent)
                if is_lacking(
                    file.is_schemaless,
                    file.rows,
                    self.filled[name],
                    total - without[name],
                    has_new=not beside.get(name, set()).issuperset(file.others),
                )
            ]:
                others = f" Its other columns are {cells.listed(file.others)}." * bool(file.others)
                raise InputError(
                    f"{source} has no column {cells.listed(lacking)}, which other files have."
                    f"{others} Restore the column, leave the file out, or --exclude the column."
                )


def missing_columns(source: str, absent: Sequence[str], present: Sequence[str]) -> InputError:
    return InputError(
        f"{source} has no column {cells.listed(absent)}; it has {cells.listed(present)}. "
        "Leave the file out, or name other columns with --id-column, --text-column or --columns. "
        "A store keeps the columns of its earlier runs, so other data needs another store."
    )
