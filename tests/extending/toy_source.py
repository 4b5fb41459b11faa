"""A source in one file: `toy://3` generates three days of sensor readings, a partition a day."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

import unsupervised_core as uc

ROWS = 100  # a day
REVISIONS: dict[int, int] = {}  # stands in for a table's log: how often each day was corrected


@dataclass(frozen=True)
class Day(uc.Partition):
    """All that a worker needs to read one day."""

    day: int
    revision: int

    def read(self, options: object) -> Iterator[pa.RecordBatch]:
        random = np.random.default_rng([self.day, self.revision])
        is_summer = np.arange(ROWS) % 2
        yield pa.record_batch(
            {
                "id": [f"day{self.day}-{row}" for row in range(ROWS)],
                "celsius": random.normal(5 + 20 * is_summer),
                "humidity": random.normal(80 - 40 * is_summer),
            }
        )


class ToySource:
    """Lists the days. It stays on the client."""

    def __init__(self, days: int) -> None:
        self.revisions = [REVISIONS.get(day, 0) for day in range(days)]

    def snapshot(self) -> str:
        return f"{len(self.revisions)} days, {sum(self.revisions)} corrections"

    def partitions(self) -> list[Day]:
        return [
            Day(name=f"day {day}", version=str(it), size=24 * ROWS, day=day, revision=it)
            for day, it in enumerate(self.revisions)
        ]


@uc.register_source
def open_toy(location: str, job: uc.Job) -> uc.Source | None:
    if not location.startswith("toy://"):
        return None
    return ToySource(days=int(location.removeprefix("toy://")))
