"""Labelling in the page: what to show next, saving, and keeping the predictions current.

The queue comes from `label pick`. A page to confirm is a random sample of one predicted class: a
right prediction costs the person nothing there, and picks are wrong too often to gain from that.
"""

import tempfile
import threading
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import Field, StringConstraints

import unsupervised_core as uc
from unsupervised_core.errors import InputError, UnsupervisedError
from unsupervised_core.explore.browsing import MAX_PAGE, details_of
from unsupervised_core.explore.selection import Filter, Query, Selection, nearest_items
from unsupervised_core.explore.snapshot import OpenStore, Snapshot
from unsupervised_core.explore.worker import Worker
from unsupervised_core.labels.current import find_items
from unsupervised_core.labels.records import PredictionRequest, Task, Work
from unsupervised_core.labels.summary import label_facts

ORIGIN = "unsupervised explore"  # of its labels, in the table `label_history`
_PAGE_ITEMS = 8, 24
_PICKS, _MAX_PICKS = 100, 5000
_ROUND = 40  # labels, after which the picks are made again
_VOTERS = 40  # nearest items, whose labels are an item's suggestions
_GIVEN_VOTE = 4  # A given label counts as so many predicted ones.
_SUGGESTIONS = 9  # one for each digit key
_LISTED_CLASSES = 2000
_REST = 2  # times as long as a refresh took, which leaves most of a core to the person

Label = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]


@dataclass(frozen=True)
class Given:
    key: int
    label: Label | None  # None withdraws the item's label.
    was: str | float | None = None  # the given label that the person saw


class Labelling:
    """Its public methods answer `page/labelling.js`."""

    def __init__(self, store: OpenStore, worker: Worker, classes: Sequence[str] = ()) -> None:
        self._store, self._offered = store, dict.fromkeys(filter(None, map(str.strip, classes)))
        self._saving = threading.Lock()
        self.model = Model(store, worker)

    def save(self, labels: Annotated[list[Given], Field(max_length=MAX_PAGE)]) -> dict[str, Any]:
        """Commit the labels. One is `refused` if it would replace a label that was not seen."""
        from unsupervised_core.labels.importing.command import give_labels

        keys = [it.key for it in labels]
        with self._saving:  # Waiting is quicker than a conflict.
            choose = partial(_acceptable, self._store, labels)
            taken = give_labels(self._store.files.root, choose, ORIGIN)
        rows = self._store.newest().describe(keys)
        return {"refused": [key for key in keys if key not in taken], "rows": rows}

    def queue(self, skipped: list[int], first: list[int], audit: bool) -> dict[str, Any] | None:
        """The next item, if one is left. An audit's has no suggestions, which would bias it."""
        snapshot = self._store.newest()
        if audit:
            keys = _unlabelled(snapshot, _audit_keys(snapshot), skipped, even_left_out=True)
        else:
            skipped = [*skipped, *_audit_keys(snapshot)]  # The picks may be older than the audit.
            keys = _unlabelled(snapshot, [*first, *self.model.picks], skipped)
            if not keys:
                self.model.pick(more=len(skipped))
                keys = _unlabelled(snapshot := self._store.newest(), self.model.picks, skipped)
        if not keys:
            return None
        return {
            "row": snapshot.describe(keys[:1])[0],
            "details": details_of(snapshot, keys[0]),
            "suggestions": [] if audit else _suggestions(snapshot, keys[:1])[0],
        }

    def page(
        self, label: str | None, query: Query | None, skipped: list[int], passed: list[str]
    ) -> dict[str, Any] | None:
        """Unlabelled items to confirm: of the query, of the class, or else of the next class.

        That has the fewest labels for its size, and has not been `passed` unless all have.
        """
        if not query and not (work := self._store.newest().work).predictions and work.label_count:
            self.model.predict()
        snapshot = self._store.newest()
        # The person's choice of what to confirm must not reach the audit.
        skipped = [*skipped, *_audit_keys(snapshot)]
        filters = [Filter("Training tables", ("included",))]
        filters += [Filter("Label source", ("predicted", "no label"))] * snapshot.work.has_labels

        def page_of(label: str | None, size: int = _PAGE_ITEMS[1]) -> dict[str, Any]:
            asked = query or Query(label=label, order="random")
            selection = Selection(snapshot, replace(asked, filters=(*asked.filters, *filters)))
            found = selection.first(size + len(skipped))
            keys = _unlabelled(snapshot, found, skipped)[:size]
            suggestions = _suggestions(snapshot, keys) if keys else []
            return {"label": label, "rows": snapshot.describe(keys), "suggestions": suggestions}

        if query or label:
            return page_of(label)
        given, predicted = _count_classes(snapshot)
        order = sorted(
            predicted, key=lambda it: (it in passed, (given[it] + 1) / predicted[it], it)
        )
        # A page about doubles its class's labels. Far more would let it swamp the other classes.
        pages = (page_of(it, int(np.clip(given[it], *_PAGE_ITEMS))) for it in order)
        return next((page for page in pages if page["rows"]), None)

    def progress(self) -> dict[str, Any]:
        snapshot = self._store.newest()
        work, audit = snapshot.work, _audit_keys(snapshot)
        self.model.wanted.set()  # So it predicts only while somebody is on this screen.
        given, predicted = _count_classes(snapshot)
        named = [
            *self._offered,
            *(it for it, _ in (given + predicted).most_common(_LISTED_CLASSES)),
        ]
        facts, predictions = label_facts(work), work.predictions
        named += predictions.request.classes if predictions else ()
        return {
            "given": work.label_count,
            "isQuantity": snapshot.current_labels.task == "quantities",
            "classes": [
                {"name": it, "given": given[it], "predicted": predicted[it]}
                for it in dict.fromkeys(named)
            ],
            "learned": predictions.learned if predictions and predictions.files else None,
            "accuracy": predictions and predictions.accuracy,
            "quality": {it: facts[it] for it in ("Accuracy", "Median error") if it in facts},
            "isSplit": work.splits is not None,
            "audit": {"drawn": len(audit), "left": len(_unlabelled(snapshot, audit, [], True))},
            "isPredicting": self.model.is_due(work),
            "problem": self.model.problem,
        }

    def offer(self, classes: Annotated[list[Label], Field(max_length=_LISTED_CLASSES)]) -> None:
        """List classes that no item has yet, for as long as the server runs."""
        self._offered = self._offered | dict.fromkeys(classes)

    def audit(self, size: Annotated[int, Field(ge=1)]) -> None:
        self.model.worker.run(_pick, self._store.files.root, size, audit=True)

    def task(self, task: Task) -> None:
        """Say whether labels that are numbers are classes or quantities."""
        self.model.predict(task)


class Model:
    """The predictions and the picks, which follow the labels in the background."""

    def __init__(self, store: OpenStore, worker: Worker) -> None:
        self._store, self.worker = store, worker
        self.wanted = threading.Event()
        self.picks: list[int] = []  # keys, best first
        self.problem: str | None = None
        self._tried: object = None  # the versions of the labels that `problem` is about
        self._picked_at = 0  # labels

    def follow(self) -> None:
        while self.wanted.wait():
            self.wanted.clear()
            began = time.monotonic()
            try:
                self.refresh()
            except Exception as error:  # This thread must outlast any, or the page would wait.
                self._tried, self.problem = self._store.last.work.versions, str(error)
                if not isinstance(error, UnsupervisedError):
                    traceback.print_exc()
            time.sleep(_REST * (time.monotonic() - began))

    def is_due(self, work: Work) -> bool:
        is_stale = not (work.predictions and work.is_settled)
        return bool(work.label_count) and is_stale and work.versions != self._tried

    def refresh(self) -> None:
        if self.is_due(work := self._store.newest().work):
            self.predict()
        if self.picks and abs(work.label_count - self._picked_at) >= _ROUND:
            self.pick()

    def predict(self, task: Task | None = None) -> None:
        work = self._store.newest().work
        try:
            self.worker.run(predict_again, self._store.files.root, task)
            self.problem = None
        except UnsupervisedError as error:
            self._tried, self.problem = work.versions, str(error)

    def pick(self, more: int = 0) -> None:
        """`more` makes up for items that the person has skipped."""
        work = self._store.newest().work
        budget = min(_PICKS + more, _MAX_PICKS)
        self.picks = self.worker.run(_pick, self._store.files.root, budget)
        self._picked_at = work.label_count


def predict_again(store: str, task: Task | None = None) -> None:
    """Predict with the settings of the last `label predict`."""
    predictions = uc.open(store).commit.section(Work).predictions
    last = predictions.request if predictions else PredictionRequest()
    settings: dict[str, Any] = {"model": last.model or "auto", "task": task or "auto"}
    uc.predict(store, **vars(last) | settings)


def _pick(store: str, budget: int, audit: bool = False) -> list[int]:
    with tempfile.TemporaryDirectory(prefix="unsupervised-") as folder:
        ids = uc.pick(store, budget, Path(folder, "queue.csv"), audit=audit).ids
    results = uc.open(store)
    found = find_items(results.files, results.manifest, "id", pa.array(ids, pa.string()))
    keys = dict(zip(found["id"].to_pylist(), found["key"].to_pylist(), strict=True))
    return [keys[it] for it in ids if it in keys]


def _acceptable(store: OpenStore, labels: Sequence[Given]) -> dict[int, str | None]:
    """The labels for items that are in the store, and have no given label but the one seen."""
    snapshot = store.newest()
    texts = pa.array([it.label for it in labels if it.label], pa.string())
    # A word among predicted quantities would be stored, but count as no label.
    encoder = snapshot.work.predictions and snapshot.current_labels.encoder
    if encoder and np.isnan(encoder.encode(texts)).any():
        raise InputError("The labels of this store are quantities. Give a number.")
    now = snapshot.values([it.key for it in labels], snapshot.labels)
    held = {key: it["label"] if it["is_given"] else None for key, it in now.items()}
    return {
        it.key: it.label
        for it in labels
        if it.key in held and any(_is_same(held[it.key], seen) for seen in (it.was, it.label))
    }


def _is_same(stored: str | float | None, other: str | float | None) -> bool:
    """A page may have seen a quantity as text, while the labels could still be classes."""
    if isinstance(stored, float) and isinstance(other, str):
        with suppress(ValueError):
            return stored == float(other)
    return stored == other


def _audit_keys(snapshot: Snapshot) -> list[int]:
    if not (audits := snapshot.work.audits):
        return []
    file = audits.draws[-1]
    return list(snapshot.run.get(file, lambda: snapshot.files.read_table(file))["key"].to_pylist())


def _unlabelled(
    snapshot: Snapshot, keys: Sequence[int], skipped: Sequence[int], even_left_out: bool = False
) -> list[int]:
    """Those of these items that still want a label, in their order."""
    wanting: set[int] = set()
    for segment, positions in snapshot.locate(keys):
        is_done = np.asarray(snapshot.labels(segment)["is_given"].take(positions))
        is_done = is_done | (snapshot.is_left_out(segment)[positions] & (not even_left_out))
        wanting.update(snapshot.keys(segment)[positions[~is_done]].tolist())
    wanting.difference_update(skipped)
    return [key for key in keys if key in wanting]


def _suggestions(snapshot: Snapshot, keys: list[int]) -> list[list[Any]]:
    """Each item's prediction, and then the classes around it, weighted by reciprocal rank."""
    has_classes = snapshot.current_labels.task == "classes"
    nearest = nearest_items(snapshot, keys, _VOTERS) if has_classes else [{} for _ in keys]
    labels = snapshot.values([*keys, *(it for found in nearest for it in found)], snapshot.labels)
    suggestions = []
    for key, found in zip(keys, nearest, strict=True):
        votes: dict[Any, float] = defaultdict(float)
        for rank, row in enumerate(map(labels.__getitem__, found), 1):
            votes[row["label"]] += (_GIVEN_VOTE if row["is_given"] else 1) / rank
        ranked = dict.fromkeys([labels[key]["label"], *sorted(votes, key=lambda it: -votes[it])])
        suggestions.append([it for it in ranked if it is not None][:_SUGGESTIONS])
    return suggestions


def _count_classes(snapshot: Snapshot) -> tuple[Counter[str], Counter[str]]:
    """The items of each class: with a given label, and with a predicted one."""

    def count(segment: int) -> pa.Table:
        groups = snapshot.labels(segment).group_by(["label", "is_given"], use_threads=False)
        return groups.aggregate([("key", "count")]).drop_null()

    totals = {True: Counter[str](), False: Counter[str]()}
    for segment in snapshot.segments if snapshot.current_labels.task == "classes" else ():
        key, version = ("classes", segment), snapshot.labels_version(segment)
        for row in snapshot.run.get(key, partial(count, segment), version).to_pylist():
            totals[row["is_given"]][row["label"]] += row["key_count"]
    return totals[True], totals[False]
