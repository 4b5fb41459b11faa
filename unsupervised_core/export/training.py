"""The table to train from: each item's split, label and input, a segment at a time.

Validation and test have given labels only, and an item that would leak between splits has none.
`items` keeps the rows that are left without a label, and the other tables leave them out.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.errors import InputError
from unsupervised_core.export import BATCH_ROWS
from unsupervised_core.export import images as pictures
from unsupervised_core.export.images import Pictures
from unsupervised_core.export.inputs import Inputs, free_names
from unsupervised_core.export.label_columns import answer_columns
from unsupervised_core.labels.current import Standing
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.labels import may_hold_labels
from unsupervised_core.sources.records import INPUT
from unsupervised_core.store.files import Files
from unsupervised_core.store.labels import Labels
from unsupervised_core.store.manifest import Manifest, Segment
from unsupervised_core.store.vectors import read_vectors, to_column
from unsupervised_core.store.work import Work

_INTERNAL = ["key", "use"]  # An item's use is its split, unless it leaks.
# No column of the input may pass for one of these. Hugging Face's trainer takes `labels` too.
_OF_LABELS = ("split", "label", "labels", "label_source", "confidence")


class TrainingTable:
    def __init__(
        self, files: Files, manifest: Manifest, work: Work, name: str, images: Pictures
    ) -> None:
        self._files, self._manifest, self._work, self._name = files, manifest, work, name
        self._standing, self._images = Standing.of(files, work), images
        self._inputs = Inputs(files, manifest, for_training=True)
        self._left_out: Counter[str] = Counter()  # by use
        layout = manifest.features.layout
        self._features = cells.name_keys(it.name for it in layout.columns)
        self._suspects = self._may_be_answers(work.labels) if work.labels else []
        if name != "items":
            self._inputs.leave_out(self._suspects)
        self._has_pictures = layout.kind == "image"
        # The store keeps a column of vectors only once, and not among the input's columns.
        self._has_vectors = layout.kind == "vector" and all(
            column.role == "vector" for column in layout.columns
        )
        self.schema = self._schema()

    def count(self) -> int:
        """The rows, without reading any input. Pictures that turn out to be lost count too."""
        kept = (self._kept(self._facts(at)) for at in range(len(self._manifest.segments)))
        return sum(it.true_count for it in kept)

    def batches(self) -> Iterator[pa.RecordBatch]:
        for number in range(len(self._manifest.segments)):
            for rows in self._segment(number):
                yield from pa.table(rows.columns, schema=self.schema).to_batches(BATCH_ROWS)

    def notes(self) -> list[str]:
        """What a user should know, once all rows are written."""
        left, images, made = self._left_out, self._images, self._work.predictions
        held = left["validation"] + left["test"]
        remedy = "" if made and made.files else " `unsupervised label predict` gives them one."
        done = "Without a picture" if self._name == "items" else "Left out"
        suspects, is_whole = cells.listed(self._suspects), self._name == "items"
        learned = [it for it in self._suspects if cells.name_key(it) in self._features]
        notes = {
            f"Left out: {held:,} of validation and test, where only given labels count.": held,
            f"Left out: {left['excluded']:,} that would leak between splits.": left["excluded"],
            f"Left out: {left['train']:,} without a label.{remedy}": left["train"],
            f"Left out: the input's {suspects}, which may give the answer away. An export of "
            "`items` has every column.": suspects and not is_whole,
            f"The input's {suspects} may give the answer away. To train, export `splits`, "
            "`predictions` or `labels` instead.": suspects and is_whole,
            f"The labels repeat {cells.listed(learned)}, which feeds the features, so the "
            "predictions have seen the answer. Run again with it as --label-column.": learned,
            f"{done}: {images.lost:,} whose image is gone or has changed.": images.lost,
            f"Unpacked {images.unpacked:,} of the images into {images.folder}.": images.unpacked,
            "The predictions are older than some labels. `unsupervised label predict` renews "
            "them.": self._name != "labels" and made and made.files and not self._work.is_settled,
        }
        return [note for note, applies in notes.items() if applies]

    def _may_be_answers(self, labels: Labels) -> list[str]:
        """The input's columns that match the labels, or are named like them and are no features."""
        names = [name.removeprefix(INPUT) for name in self._inputs.schema.names[1:]]
        matching = answer_columns(self._files, self._manifest, labels, names)
        return [
            it
            for it in names
            if it in matching or (may_hold_labels(it) and cells.name_key(it) not in self._features)
        ]

    def _schema(self) -> pa.Schema:
        fields = [it for it in self._facts(0).schema if it.name not in _INTERNAL]
        if self._has_pictures:
            fields.append(pa.field("image", self._images.type))
        if self._has_vectors:
            fields.append(pa.field("vector", self._vectors(self._manifest.segments[0]).type))
        taken = [*(it.name for it in fields), *(_OF_LABELS if self._work.labels else ())]
        names = free_names(self._inputs.schema, taken)
        fields += map(pa.field, names, self._inputs.schema.types[1:])
        is_decoded = self._has_pictures and self._images.type == pictures.IMAGE
        return pa.schema(fields, pictures.DECODED if is_decoded else None)

    def _facts(self, number: int) -> pa.Table:
        """All that the store has found or been told of a segment's items."""
        columns = None if self._name == "items" else ["id", "key"]
        facts = self._files.read_table(self._manifest.tables["items"][number], columns)
        splits, leaks = self._standing.splits(number, len(facts))
        use = pc.if_else(leaks, "excluded", splits.fill_null("train"))
        added = {"split": splits} if self._work.splits else {}
        if self._work.splits and self._name == "items":
            added["leaks"] = leaks
        if self._work.labels:
            added |= self._labels(number, facts["key"].combine_chunks(), use)
        added["use"] = use
        for name, column in added.items():
            facts = facts.append_column(name, column)
        return facts

    def _labels(self, number: int, keys: pa.Array, use: pa.Array) -> dict[str, pa.Array]:
        standing = self._standing
        texts = standing.given(number, keys)
        if standing.numbers and (fault := standing.numbers.fault(texts)):
            raise InputError(fault)
        given = standing.typed(texts)
        predicted, confidence = standing.predicted(number, len(keys))
        is_given = pc.and_(given.is_valid(), pc.not_equal(use, "excluded"))
        may_be_predicted = pc.and_(pc.equal(use, "train"), self._name != "labels")
        cases = pc.make_struct(is_given, pc.and_(may_be_predicted, predicted.is_valid()))
        return {
            "label": pc.case_when(cases, given, predicted),
            "label_source": pc.case_when(cases, "given", "predicted"),
            # A filter on the confidence should keep the given labels.
            "confidence": pc.case_when(cases, pa.scalar(1, pa.float32()), confidence),
        }

    def _kept(self, facts: pa.Table) -> pa.BooleanArray:
        if self._name == "items":
            return pa.repeat(True, len(facts))
        if self._work.labels:
            return facts["label"].combine_chunks().is_valid()
        return pc.not_equal(facts["use"].combine_chunks(), "excluded")

    def _segment(self, number: int) -> Iterator[pa.Table]:
        segment, facts = self._manifest.segments[number], self._facts(number)
        kept = self._kept(facts)
        self._count_left_out(number, facts.filter(pc.invert(kept)))
        if not kept.true_count:
            return
        own = facts.drop_columns(_INTERNAL)
        if self._has_vectors:
            own = own.append_column("vector", self._vectors(segment))
        inputs = self._inputs.of(segment).drop_columns("id")
        rows = pa.table(own.columns + inputs.columns, own.column_names + inputs.column_names)
        if not self._has_pictures:
            yield rows.filter(kept)
            return
        places = self._files.read_table(segment.content, ["content", "hash"]).filter(kept)
        yield from self._with_pictures(rows.filter(kept), places, own.num_columns)

    def _vectors(self, segment: Segment) -> pa.Array:
        """As they were given, which takes float64 where the store has taken an origin off."""
        vectors, origin = (
            read_vectors(self._files, segment.encoded),
            self._manifest.features.layout.origin,
        )
        return to_column(np.add(vectors, origin) if origin else vectors)

    def _with_pictures(self, rows: pa.Table, places: pa.Table, at: int) -> Iterator[pa.Table]:
        step = BATCH_ROWS if pictures.are_own_files(places["content"]) else pictures.FETCHED_ROWS
        for start in range(0, len(rows), step):
            images = self._images.column(places.slice(start, step))
            some = rows.slice(start, step).add_column(at, "image", images)
            yield some if self._name == "items" else some.filter(images.is_valid())

    def _count_left_out(self, number: int, rows: pa.Table) -> None:
        if self._name == "labels":  # Items that nobody labelled were never asked for.
            given = self._standing.given(number, rows["key"].combine_chunks())
            rows = rows.filter(given.is_valid())
        self._left_out.update(rows["use"].to_pylist())
