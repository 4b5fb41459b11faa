"""Finds a feature column that one of the input's files lacks."""

from collections import Counter
from dataclasses import dataclass, field

from unsupervised_core.errors import InputError
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.records import InputFile, Rows
from unsupervised_core.types import Layout

# A JSON record may leave out any key. A file lacks it if, by the other files, it is this unlikely
# that none of its records has it.
_CHANCE = 1e-4
# A key that fewer records have is optional. Such keys come in spells, as a discount does, so a
# whole file without one shows nothing, unless another key has taken its place.
_REQUIRED_SHARE = 0.9


def is_lacking(is_json: bool, rows: int, filled: int, among: int, *, has_new: bool = False) -> bool:
    """Whether a file of so many rows, in which a column never occurs, lacks that column.

    The other files fill it in `filled` rows `among` theirs. `has_new` says that this file has a
    column which they have not.
    """
    is_expected = has_new or filled >= _REQUIRED_SHARE * among
    return not is_json or (is_expected and (1 - filled / (among + 1)) ** rows < _CHANCE)


@dataclass(frozen=True)
class _File:
    is_json: bool
    rows: int
    absent: frozenset[str]  # the needed columns that none of those rows has
    others: tuple[str, ...]  # its other columns, among which may be a new name


@dataclass
class Presence:
    """Which of the layout's columns each file has. Those of several tasks add up."""

    files: dict[str, _File] = field(default_factory=dict)
    filled: Counter[str] = field(default_factory=Counter)

    def see(self, rows: Rows, file: InputFile, layout: Layout) -> None:
        if not (layout.columns and len(rows.table)) or file.format == "array":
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
        self._join(file.source, _File(file.format == "json", len(rows.table), absent, others))

    def add(self, other: "Presence") -> None:
        self.filled.update(other.filled)
        for source, file in other.files.items():
            self._join(source, file)

    def _join(self, source: str, file: _File) -> None:
        if known := self.files.get(source):
            others = tuple(dict.fromkeys(known.others + file.others))
            file = _File(file.is_json, known.rows + file.rows, known.absent & file.absent, others)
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
                    file.is_json,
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
