"""The methods of `Results` that take new items or queries, and what stays warm between calls."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from unsupervised_core.arguments import checked
from unsupervised_core.errors import InputError
from unsupervised_core.labels.records import Work
from unsupervised_core.store.commits import Commit, commit_numbers, current, is_newest, read_commit
from unsupervised_core.store.erasure import for_reading
from unsupervised_core.store.files import Files
from unsupervised_core.store.history import open_manifest
from unsupervised_core.types import Encoder, Floats, Progress, no_progress

if TYPE_CHECKING:
    from distributed import Client
    from numpy.typing import ArrayLike

    from unsupervised_core.assigning.assigner import Assigner
    from unsupervised_core.assigning.command import Assigned
    from unsupervised_core.features.new_items import NewItems
    from unsupervised_core.neighbors.item_search import ItemIndex


class OpenRun:
    """A committed run, which is opened again after an erasure."""

    def __init__(self, files: Files, run: str | None = None) -> None:
        self._open(files, run)

    def _open(self, files: Files, run: str | None) -> None:
        files, newest = for_reading(files)
        commit: Commit | None = newest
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
        self._index: ItemIndex | None = None
        self._assigner: Assigner | None = None
        self._checked_encoder: Encoder | None = None
        self._newest = newest

    def index(self) -> ItemIndex:
        """The run's items for many queries. They stay in memory until the store's next erasure."""
        (index := self._current_index()).load()
        return index

    def _current_index(self) -> ItemIndex:
        from unsupervised_core.neighbors.item_search import ItemIndex
        from unsupervised_core.store.cache import CachedFiles

        store = Files(self.files.root)
        if not is_newest(store, self._newest.number):
            if (newest := current(store)).forgotten == self._newest.forgotten:
                self._newest = newest
            else:
                self._open(store, self.commit.run)
        self._index = self._index or ItemIndex(CachedFiles.of(self.files), self.manifest)
        return self._index

    @checked
    def search(
        self,
        *,
        text: str | Sequence[str] | None = None,
        image: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
        id: str | Sequence[str] | None = None,
        vector: ArrayLike | None = None,
        input: Any = None,
        top: int = 10,
        encoder: Encoder | None = None,
        **reading: Any,
    ) -> pa.Table:
        """Find the items nearest to a query, to each of a list of them, or to each item of `input`.

        Args:
            text: A text to search for.
            image: The path of an image to search for.
            id: A stored item to search for, which is itself left out of the result.
            vector: A vector to search for.
            input: A file, a frame or any other input of a job, each item of which is a query.
            top: The number of items to find for each query.
            encoder: The encoder object that the store was made with, if it was one.
            **reading: A job's settings for how to read `input`, such as `encoding`.

        Returns:
            The columns `id`, `distance`, `cluster` and `preview`, nearest first. Several queries
            add `query_row`, and `input` also `query_source`.
        """
        from unsupervised_core.features import queries
        from unsupervised_core.neighbors import item_search

        given = {"text": text, "image": image, "id": id, "vector": vector, "input": input}
        asked = {kind: value for kind, value in given.items() if value is not None}
        if len(asked) != 1:
            raise InputError("Search for one thing: give --text, --image, --id or --input.")
        if top < 1:
            raise InputError(f"--top cannot be {top}. It should be at least 1.")
        is_first, index = self._index is None, self._index_for(encoder)
        if not is_first:  # A single search reads only what it probes.
            index.load()
        if input is not None:
            new = self._new_items(None, input, reading)
            found = queries.from_items(index.files, self.manifest.features, new, encoder)
            if not len(found.vectors):
                raise InputError("--input has no rows to search for.")
        elif reading:
            raise InputError(f"A search has no use for {', '.join(reading)} without --input.")
        else:
            found = queries.from_value(index.files, self.manifest, *asked.popitem(), custom=encoder)
        return item_search.search(index, found, top)

    @checked
    def assign(
        self,
        items: Any = None,
        *,
        input: Any = None,
        encoder: Encoder | None = None,
        workers: int | None = None,
        memory_limit: str | None = None,
        scheduler: str | None = None,
        client: Client | None = None,
        progress: Progress = no_progress,
        **reading: Any,
    ) -> pa.Table:
        """Assign new items to this run's clusters. It only reads the store, and is thread-safe.

        The result has a row for each item, in their order.

        | Column | Meaning |
        |---|---|
        | `id`, `source`, `row` | Its own id, or else one from its content; where it was read |
        | `cluster`, `theme`, `distance` | As in `items`, by this run's clusters |
        | `novel` | Whether it lies farther from every centroid than 95% of the stored items do |
        | `duplicate_of` | The id of a stored copy, judged by the columns that the item has |
        | `near_duplicate_of` | The id of a stored copy or near duplicate |
        | `label`, `confidence` | If the store predicts: the vote of its neighbours' predictions |
        | `rejected` | Why it got no cluster, or null |

        Args:
            items: A list of texts, of images (paths, bytes or Pillow's), of rows as dicts or of
                vectors; or a frame or an array. A text is never taken for a file's name.
            input: Instead of `items`, files or any other input of a job.
            encoder: The encoder object that the store was made with, if it was one.
            workers: This, `memory_limit`, `scheduler`, `client` and `progress` are as in `pick`.
                Without them, a few seconds' work is done in this process, and without Dask.
            **reading: A job's settings for how to read, such as `text_column` or `query`.
        """
        from unsupervised_core.assigning.command import AssignRequest, assign

        where = workers, memory_limit, scheduler, client
        request = AssignRequest(self._new_items(items, input, reading), encoder, where, progress)
        assigner = self._assigner_for(encoder)
        return pa.concat_tables(list(assign(assigner, request)) or [assigner.schema.empty_table()])

    @checked
    def assign_to(
        self,
        to: str | os.PathLike[str],
        input: Any,
        *,
        encoder: Encoder | None = None,
        workers: int | None = None,
        memory_limit: str | None = None,
        scheduler: str | None = None,
        client: Client | None = None,
        progress: Progress = no_progress,
        **reading: Any,
    ) -> Assigned:
        """Like `assign`, for an input of any size: stream the result to a file, as for `export`."""
        from unsupervised_core.assigning.command import AssignRequest, assign_to

        where = workers, memory_limit, scheduler, client
        request = AssignRequest(self._new_items(None, input, reading), encoder, where, progress)
        return assign_to(self._assigner_for(encoder), request, os.fspath(to))

    @checked
    def embed(
        self,
        items: Any = None,
        *,
        input: Any = None,
        encoder: Encoder | None = None,
        **reading: Any,
    ) -> Floats:
        """Embed items in this process as a run would, and return one row for each.

        The arguments are those of `assign`. An item that it would reject raises an `InputError`.
        """
        from unsupervised_core.features.queries import from_items

        files, new = self._index_for(encoder).files, self._new_items(items, input, reading)
        return from_items(files, self.manifest.features, new, encoder).vectors

    def _new_items(self, items: Any, input: Any, reading: dict[str, Any]) -> NewItems:
        from unsupervised_core.features.new_items import NewItems

        return NewItems.open(self.manifest.features.layout, items, input, reading)

    def _index_for(self, encoder: Encoder | None) -> ItemIndex:
        from unsupervised_core.features.queries import check_encoder

        index = self._current_index()
        if encoder is not None and encoder is not self._checked_encoder:
            check_encoder(self.files, self.manifest, encoder)
            self._checked_encoder = encoder
        return index

    def _assigner_for(self, encoder: Encoder | None) -> Assigner:
        from unsupervised_core.assigning.assigner import Assigner

        index = self._index_for(encoder)
        self._assigner = self._assigner or Assigner(index, self.commit.section(Work))
        return self._assigner
