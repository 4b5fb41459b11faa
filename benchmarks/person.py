"""A data set's published labels, playing the person who labels a store's items."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import unsupervised_core as uc


@dataclass(frozen=True)
class Person:
    truth: dict[str, str]  # by id

    @classmethod
    def of_column(cls, store: Path, file: Path, column: str) -> Self:
        with file.open(newline="", encoding="utf-8") as stream:
            labels = [row[column] for row in csv.DictReader(stream)]
        items = uc.open(store).table("items", ["id", "row"]).to_pylist()
        return cls({item["id"]: labels[item["row"]] for item in items})

    @classmethod
    def of_folders(cls, store: Path) -> Self:
        ids = uc.open(store).table("items", ["id"])["id"].to_pylist()
        return cls({id: id.partition("/")[0] for id in ids})

    def label(self, store: Path, ids: Iterable[str]) -> None:
        file = store.with_name("labels.csv")
        with file.open("w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows([("id", "label"), *((id, self.truth[id]) for id in ids)])
        uc.import_labels(store, file)

    def accuracy(self, store: Path) -> float:
        """Of `label predict` with its defaults, over all items."""
        uc.predict(store)
        rows = uc.open(store).table("predictions", ["id", "label"]).to_pylist()
        return sum(row["label"] == self.truth[row["id"]] for row in rows) / len(self.truth)
