"""A committed run, for reading: what `uc.open` and `uc.run` return."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from unsupervised_core.arguments import checked
from unsupervised_core.errors import InputError
from unsupervised_core.export import ExportRequest
from unsupervised_core.labels.records import Work
from unsupervised_core.pipeline.queries import OpenRun
from unsupervised_core.pipeline.status import labelling_status, run_status
from unsupervised_core.store.files import Files
from unsupervised_core.store.history import history
from unsupervised_core.store.manifest import verify_files
from unsupervised_core.types import Progress, StoredFile, no_progress

if TYPE_CHECKING:
    from pathlib import Path

    import dask.array
    import pyarrow.dataset
    from distributed import Client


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
    """Open a store for reading.

    Args:
        store: The store's folder or URL.
        run: The id of an earlier run, as `Results.history` lists it. The default is the latest run.
    """
    return Results(Files.at(store), run)


class Results(OpenRun):
    """One run's tables. Later commits don't change what it reads, unless they erase items."""

    def __repr__(self) -> str:
        counts = self.manifest.counts
        return (
            f"<run {self.commit.run} of {self.files.root}: "
            f"{counts.items:,} items in {counts.clusters:,} clusters>"
        )

    def _repr_html_(self) -> str:
        from unsupervised_core.pipeline.display import summary_html
        from unsupervised_core.pipeline.summary import summarise

        return summary_html(summarise(self))

    @checked
    def table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        """Read a table, or some of its columns, into memory, and verify all that is read."""
        table = pa.concat_tables(self.files.read_table(it, columns) for it in self.files_of(name))
        if absent := [it for it in columns or () if it not in table.column_names]:
            with self.files.parquet(self.files_of(name)[0]) as parquet:
                present = ", ".join(parquet.schema_arrow.names)
            raise InputError(f'The table {name} has no column "{absent[0]}". It has {present}.')
        return table

    @checked
    def dataset(self, name: str) -> pyarrow.dataset.Dataset:
        """Open a table as a lazy Arrow dataset.

        Its files are verified now, as in `status`, and Arrow then verifies each page that it scans.
        """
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
        predictions = self.commit.section(Work).predictions
        if table in ("predictions", "second_look") and predictions and predictions.problem:
            return f"The last attempt to predict failed: {predictions.problem}"
        if table in _MADE_BY:
            return f"{_MADE_BY[table]} makes it."
        return f"It has {', '.join(sorted(self.commit.tables))}."

    def status(self) -> dict[str, Any]:
        """Describe the run in JSON values, after verifying each of its files.

        If the files exceed 256 MB, or 16 MB on S3, only the footers of large ones are verified.

        | Key | Meaning |
        |---|---|
        | `run`, `store`, `commit` | The run's id, the store's location, and the commit's number |
        | `started`, `finished` | When the run began, and when it committed |
        | `changed` | The start of the last run in which an item came, went or was edited |
        | `method`, `metric`, `reduce` | The settings that it used |
        | `features`, `revision`, `dims` | The encoder, its model's revision, and the dimensions |
        | `fingerprint` | A digest of everything that changes a vector |
        | `id_column`, `columns` | The column of ids, and those that feed the features |
        | `origin` | What was subtracted from given vectors to keep their precision, or `None` |
        | `notes`, `remarks` | What was found in the input, and what the encoder counted in it |
        | `rows_in`, `rows_out`, `rows_rejected` | The account of this run's input |
        | `rows_embedded`, `rows_reused` | Items whose vector was made now, or was stored |
        | `items` | All items, including those that --append kept |
        | `items_new`, `items_edited`, `items_removed` | An edit in any column counts, or a rename |
        | `clusters`, `inertia` | The number of clusters, and their total inertia |
        | `novelty` | How far the new items lie from the previous run's clusters |
        | `recall` | Measured on a sample against brute force; `None` with --neighbors 0 |
        | `duplicates`, `duplicate_groups` | The copies that could go, and their groups |
        | `report` | The report's path; `None` with --no-report |
        | `seconds`, `tables` | Each stage's duration, and each table's files |

        It also has the keys of `labelling`. The command `status --json` adds `history`, and
        `age_seconds` since the last good run.
        """
        verify_files(self.files, [self.commit, self.manifest])
        return run_status(self.files, self.commit, self.manifest)

    @checked
    def history(self, limit: int | None = 10) -> list[dict[str, Any]]:
        """The store's last runs and failed attempts, newest first, in JSON values.

        Each has `run`, `status` (`committed` or `failed`), `finished`, `seconds`, and `pruned` if
        its tables are gone. A committed run has `items`, `items_new`, `items_removed` and
        `clusters`, and a failed one a `message`. A run that was killed with SIGKILL is not listed.

        Args:
            limit: The most entries to return, or `None` for all.
        """
        return [attempt.to_json() for attempt in history(self.files, limit)]

    def labelling(self) -> dict[str, Any]:
        """The part of `status` that describes labels, predictions and splits.

        `labels` counts the labels of current items, and `labels_gone` those whose item has left.
        `predictions` and `splits` are `None`, or have these keys:

        | In | Key | Meaning |
        |---|---|---|
        | `predictions` | `task`, `model` | What was predicted, and by which model |
        | | `learned`, `classes` | The number of labels learned from, and of their classes |
        | | `train_only` | Whether those came from the split `train` alone |
        | | `accuracy`, `median_error` | What an audit measured, or `None` |
        | | `second_look` | The rows of that table |
        | | `stale` | Whether labels or splits have changed since |
        | | `problem` | Why there are no predictions, or `None` |
        | `splits` | `train`, `validation`, `test`, `excluded` | The number of items in each |
        | | `ratios` | The shares asked for |
        | | `leaks` | The number of items that have become duplicates of another split's |
        | | `newly_excluded`, `newly_leaking` | How many items this run marked |
        | | `newly_excluded_ids` | The first ids that it excluded |
        """
        return labelling_status(self.commit)

    @checked
    def array(self, name: Literal["features"] = "features") -> dask.array.Array:
        """The vectors of `features` as a lazy Dask array, in the order of `items`."""
        from unsupervised_core.features.arrays import stored_array

        if name != "features":
            raise InputError(f'Only the table features is an array. Read "{name}" with `table`.')
        return stored_array(self.files, self.files_of(name), self.manifest.features.dims)

    @checked
    def name(self, cluster: int, name: str) -> Results:
        """Name a cluster of the store's latest run for good, and return the store with that name.

        Args:
            cluster: An id from the table `clusters`.
            name: The new name. An empty one restores the automatic name.
        """
        from unsupervised_core.clustering.names.rename import set_name

        files = Files(self.files.root)  # and not the journal of an unfinished erasure
        return Results(files, set_name(files, cluster, name).run)

    @checked
    def report(self, to: str | os.PathLike[str] | None = None) -> Path:
        """Return the path of the run's report, as a local HTML file. A notebook shows the page.

        It shows the names, labels, predictions and splits that came since the run. After a run with
        --no-report, the map is drawn now, on this machine, and the store stays as it is.

        Args:
            to: Where to write it. The default is the store's own copy if that is local and up to
                date, and otherwise a file in your cache folder.
        """
        from unsupervised_core.pipeline.display import ReportPath
        from unsupervised_core.report.render import export_report

        target = None if to is None else os.fspath(to)
        return ReportPath(export_report(self.files, self.manifest, self.commit, target))

    @checked
    def export(
        self,
        name: str,
        to: str | os.PathLike[str],
        *,
        with_input: bool = False,
        where: str | None = None,
        min_confidence: float | None = None,
        keep_duplicates: bool = False,
        layout: Literal["table", "imagefolder"] = "table",
        say: Callable[[str], None] = lambda note: None,
    ) -> int:
        """Write a table as one file, without the internal keys, and return its number of rows.

        Args:
            name: The table.
            to: A local file ending in .parquet, .csv, .jsonl or .xlsx. In CSV and Excel, lists
                become JSON text, and no text can run as a formula.
            with_input: Add each item's own columns. In a store with labels or splits, this makes a
                training table of `items`, `labels`, `predictions` or `splits`.
            where: A condition in DuckDB's SQL. In a table of items it may also use the columns of
                `items`, the input's, `label`, `confidence` and `split`. It cannot read any file.
            min_confidence: Leave out the items whose predicted class has a lower confidence.
            keep_duplicates: Keep every member of a duplicate group in a training table.
            layout: With `imagefolder`, copy the images of a training table into a new folder
                `to`, as `split/label/id`. Without labels, the clusters are the classes.
            say: Called with each note on items that are left out, such as those without a label.
        """
        from unsupervised_core.export.command import export

        self.files_of(name)
        request = ExportRequest(name, with_input, where, min_confidence, keep_duplicates, layout)
        rows, notes = export(self.files, self.manifest, self.commit, request, os.fspath(to))
        for note in notes:
            say(note)
        return rows

    @checked
    def sample(
        self,
        size: int,
        to: str | os.PathLike[str],
        *,
        by: str = "cluster",
        where: str | None = None,
        seed: int = 0,
        workers: int | None = None,
        memory_limit: str | None = None,
        scheduler: str | None = None,
        client: Client | None = None,
        progress: Progress = no_progress,
        say: Callable[[str], None] = lambda note: None,
    ) -> int:
        """Write an even and diverse sample of the items with `keep`, and return its number of rows.

        Each group gives the same number of items, or all that it has. Within a group they are
        chosen by farthest-point sampling, so don't estimate shares from the sample. It has `id`,
        `cluster`, `theme`, any labels and splits, and the input's columns.

        Args:
            size: How many items to draw.
            to: A local file, as for `export`.
            by: What makes a group: `cluster`, `theme`, `label`, any other column, or an SQL
                expression such as `age // 10`. `null` makes one group. Missing values are a group
                too, but items without a label are left out.
            where: Draw only items that meet this condition, as in `export`.
            seed: The same seed draws the same items from a run, on any number of workers.
            workers: This, `memory_limit` and `scheduler` are as in `Job`. With none of them and no
                client, threads in this process draw the sample.
            client: As in `run`.
            progress: Called with each step's progress.
            say: Called with each note on how the sample came out.
        """
        from unsupervised_core.engine.cluster.on_demand import Workers
        from unsupervised_core.sampling.command import SampleRequest, sample

        chosen = Workers(workers, memory_limit, scheduler, client)
        request = SampleRequest(size, by, where, seed, chosen, progress)
        work = self.commit.section(Work)
        rows, notes = sample(self.files, self.manifest, work, request, os.fspath(to))
        for note in notes:
            say(note)
        return rows
