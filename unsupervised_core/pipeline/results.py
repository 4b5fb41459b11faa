"""A committed run, for reading: what `uc.open` and `uc.run` return."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from unsupervised_core.arguments import checked
from unsupervised_core.errors import InputError
from unsupervised_core.labels.records import SetAside, Splits, Work
from unsupervised_core.store.commits import Commit, commit_numbers, read_commit
from unsupervised_core.store.erasure import for_reading
from unsupervised_core.store.files import Files
from unsupervised_core.store.history import history, open_manifest
from unsupervised_core.store.manifest import verify_files
from unsupervised_core.types import Encoder, StoredFile

if TYPE_CHECKING:
    from pathlib import Path

    import pyarrow.dataset
    from numpy.typing import ArrayLike

_MADE_BY = {
    "labels": "`unsupervised label import`",
    "label_history": "`unsupervised label import`",
    "predictions": "`unsupervised label predict`",
    "second_look": "`unsupervised label predict`",
    "audits": "`unsupervised label pick --audit`",
    "audited": "`unsupervised label predict`, once an audit is labelled,",
    "splits": "`unsupervised split`",
    "split_history": "`unsupervised split`",
    "names": "`unsupervised name`",
    "map": "A run without --no-report",
    "neighbors": "A run with --neighbors above 0",
}


@checked
def open(store: str | os.PathLike[str], run: str | None = None) -> Results:
    """Open a store's latest run, or the run with this id."""
    return Results(Files.at(store), run)


class Results:
    """One run's tables. Later commits don't change what it reads."""

    def __init__(self, files: Files, run: str | None = None) -> None:
        commit: Commit | None
        files, commit = for_reading(files)
        if commit and run not in (None, commit.run):
            commits = (read_commit(files, number) for number in reversed(commit_numbers(files)))
            commit = next((it for it in commits if it.run == run), None)
        if commit is None:
            raise InputError(
                f'{files.root} has no run "{run}". `unsupervised status` lists the last ones.'
            )
        self.files = files
        self.commit = commit
        self.manifest = open_manifest(files, commit.run)

    def __repr__(self) -> str:
        counts = self.manifest.counts
        return (
            f"<run {self.commit.run} of {self.files.root}: "
            f"{counts.items:,} items in {counts.clusters:,} clusters>"
        )

    @checked
    def table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        """Read a whole table into memory."""
        return pa.concat_tables(self.files.read_table(it, columns) for it in self.files_of(name))

    @checked
    def dataset(self, name: str) -> pyarrow.dataset.Dataset:
        """Open a table without reading it."""
        from pyarrow.dataset import ParquetFileFormat, dataset

        verify_files(self.files, self.files_of(name))
        paths = [self.files.url(file.path).split("://")[-1] for file in self.files_of(name)]
        checked = ParquetFileFormat(page_checksum_verification=True)
        return dataset(
            paths, format=checked, filesystem=None if self.files.is_local else self.files.fs
        )

    def files_of(self, name: str) -> tuple[StoredFile, ...]:
        if name not in self.commit.tables:
            raise InputError(f'Run {self.commit.run} has no table "{name}". {self._remedy(name)}')
        return self.commit.tables[name]

    def _remedy(self, table: str) -> str:
        made = self.commit.work.predictions
        if table in ("predictions", "second_look") and made and made.problem:
            return f"The last attempt to predict failed: {made.problem}"
        if table in _MADE_BY:
            return f"{_MADE_BY[table]} makes it."
        return f"It has {', '.join(sorted(self.commit.tables))}."

    def status(self) -> dict[str, Any]:
        """Describe the run in JSON values. A damaged or missing file is an error."""
        verify_files(self.files, [self.commit, self.manifest])
        manifest, features = self.manifest, self.manifest.features
        return {
            "run": manifest.run,
            "store": self.files.root,
            "commit": self.commit.number,
            "started": manifest.started.isoformat(timespec="seconds"),
            "finished": self.commit.finished.isoformat(timespec="seconds"),
            **asdict(manifest.counts),
            **self._findings(),
            **self.labelling(),
            "changed": manifest.changed.isoformat(timespec="seconds"),
            "method": manifest.job["method"],
            "metric": features.metric,
            "features": features.encoder.name,
            "revision": features.encoder.revision,
            "reduce": features.reduction.method if features.reduction else "none",
            "dims": features.dims,
            "origin": list(features.layout.origin) or None,
            "fingerprint": features.fingerprint,
            "id_column": features.layout.id_column,
            "columns": [column.name for column in features.layout.columns],
            "notes": list(features.layout.notes),
            "seconds": dict(manifest.seconds),
            "tables": {
                name: [self.files.url(file.path) for file in table]
                for name, table in sorted(self.commit.tables.items())
            },
        }

    @checked
    def history(self, limit: int | None = 10) -> list[dict[str, Any]]:
        """The store's last runs and failed attempts, newest first, in JSON values."""
        return [attempt.to_json() for attempt in history(self.files, limit)]

    def labelling(self) -> dict[str, Any]:
        """The part of `status` that describes labels, predictions and splits."""
        work = self.commit.work
        return {
            "labels": work.labels.count if work.labels else 0,
            "labels_gone": work.labels.gone if work.labels else 0,
            "predictions": _predictions(work),
            "splits": _splits(work.splits, self.commit.run),
        }

    def _findings(self) -> dict[str, Any]:
        findings, novelty = self.manifest.findings, self.manifest.clustering.novelty
        page = self.manifest.page
        return {
            "duplicates": findings.duplicates,
            "duplicate_groups": findings.duplicate_groups,
            "novelty": asdict(novelty) if novelty else None,
            "report": self.files.url(page.html.path) if page and page.html else None,
        }

    @checked
    def search(
        self,
        *,
        text: str | None = None,
        image: str | os.PathLike[str] | None = None,
        id: str | None = None,
        vector: ArrayLike | None = None,
        input: str | os.PathLike[str] | None = None,
        top: int = 10,
        encoder: Encoder | None = None,
        **reading: Any,
    ) -> pa.Table:
        """Find the items nearest to one query, or to each item of the file `input`.

        Returns `id`, `distance`, `cluster` and `preview`, nearest first. For a file, these are
        followed by `query_source` and `query_row`.
        A store made with an encoder object needs that `encoder` again. `reading` takes a job's
        settings for how to read the file, such as `encoding`.
        """
        from unsupervised_core.features import queries
        from unsupervised_core.neighbors import item_search

        given = {"text": text, "image": image, "id": id, "vector": vector, "input": input}
        asked = {kind: value for kind, value in given.items() if value is not None}
        if len(asked) != 1:
            raise InputError("Search for one thing: give --text, --image, --id or --input.")
        if top < 1:
            raise InputError(f"--top cannot be {top}. It should be at least 1.")
        if encoder is not None:
            queries.check_encoder(self.files, self.manifest, encoder)
        if input is not None:
            found = queries.from_file(
                self.files, self.manifest, os.fspath(input), encoder, **reading
            )
        elif reading:
            raise InputError(f"A search has no use for {', '.join(reading)} without --input.")
        else:
            found = queries.from_value(self.files, self.manifest, *asked.popitem(), custom=encoder)
        return item_search.search(self.files, self.manifest, found, top)

    @checked
    def name(self, cluster: int, name: str) -> Results:
        """Name a cluster of the store's latest run for good, and return the store with that name.

        An empty name restores the automatic one.
        """
        from unsupervised_core.clustering.names.rename import set_name

        files = Files(self.files.root)  # and not the journal of an unfinished erasure
        return Results(files, set_name(files, cluster, name).run)

    @checked
    def report(self, to: str | os.PathLike[str] | None = None) -> Path:
        """Give the run's page as a local HTML file: `to`, or else one in the store or the cache."""
        from unsupervised_core.report.publishing import export_report

        target = None if to is None else os.fspath(to)
        return export_report(self.files, self.manifest, self.commit, target)

    @checked
    def export(
        self,
        name: str,
        to: str | os.PathLike[str],
        *,
        with_input: bool = False,
        say: Callable[[str], None] = lambda note: None,
    ) -> int:
        """Write a table as one .parquet, .csv, .jsonl or .xlsx file, and count its rows.

        With the input, `items`, `labels`, `predictions` and `splits` become a table to train from.
        `say` is told how many items it leaves out for want of a fit label.
        """
        from unsupervised_core.export.export import export

        self.files_of(name)
        done = export(self.files, self.manifest, self.commit, name, os.fspath(to), with_input)
        for note in done.notes:
            say(note)
        return done.rows


def _predictions(work: Work) -> dict[str, Any] | None:
    if (made := work.predictions) is None:
        return None
    return {
        "task": made.task,
        "model": made.model,
        "learned": made.learned,
        "classes": made.classes,
        "train_only": made.train_only,
        "stale": not work.is_settled,
        "accuracy": asdict(made.accuracy) if made.accuracy else None,
        "median_error": asdict(made.error) if made.error else None,
        "second_look": made.second_look.rows if made.second_look else 0,
        "problem": made.problem or None,
    }


def _splits(splits: Splits | None, run: str) -> dict[str, Any] | None:
    if splits is None:
        return None
    is_news = splits.run == run
    bridges = splits.newly_excluded if is_news else SetAside()
    return {
        **splits.counts,
        "ratios": list(splits.ratios),
        "leaks": splits.leaks,
        "newly_leaking": splits.newly_leaking.count if is_news else 0,
        "newly_excluded": bridges.count,
        "newly_excluded_ids": list(bridges.ids),
    }
