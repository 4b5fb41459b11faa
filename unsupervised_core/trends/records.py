"""What a manifest records of the trends. The fields' names are stored JSON keys."""

from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar, Literal, TypeAlias

Unit: TypeAlias = Literal["night", "day", "week", "month"]


@dataclass(frozen=True)
class Trends:
    SECTION: ClassVar[str] = "trends"

    unit: Unit = "night"
    # The first new key and the start of each recent run that brought items. Keys only grow, so
    # these tell when any item came.
    nights: tuple[tuple[int, datetime], ...] = ()
    surges: tuple[tuple[int, datetime], ...] = ()  # the cluster and period of the run's new ones
