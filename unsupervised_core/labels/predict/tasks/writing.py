"""Write a segment's file of the table `predictions`.

Label propagation and a sharded k-NN search predict elsewhere, and shuffle their outputs to the
segments. Any other model is small, and is applied by the task that writes.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.engine.shuffle import FileShuffle, ShuffledRows, ShuffleFile
from unsupervised_core.labels.context import LabelSegment
from unsupervised_core.labels.predict.kernels import ModelOutput
from unsupervised_core.labels.predict.tasks.training_set import TrainingSet
from unsupervised_core.store.arrays import read_vectors
from unsupervised_core.types import Floats, Integers, StoredFile


@dataclass(frozen=True)
class PredictionWriter:
    training: TrainingSet
    shuffle: FileShuffle
    segments: int

    def send(self, name: str, items: pa.Table, output: ModelOutput) -> ShuffleFile:
        """Shuffle a model's output to its items, which have a `segment` and a `position` in it."""
        columns = {"to": items["segment"], "position": items["position"]}
        table = pa.table({**columns, "target": output.targets, "confidence": output.confidence})
        return self.shuffle.write(name, table, self.segments)

    def unpredicted(self, segment: LabelSegment, received: ShuffledRows) -> Integers:
        """The positions of the items that need a prediction, and have not received one."""
        rows = segment.read_labels()
        is_needed = np.asarray(self._given(rows).is_null()) | np.asarray(rows["in_audit"])
        if (table := self.shuffle.read(received)) is not None:
            is_needed[table["position"].to_numpy()] = False
        return np.flatnonzero(is_needed)

    def write(
        self,
        segment: LabelSegment,
        folder: str,
        propagated: ShuffledRows,
        rest: ShuffledRows | Callable[[Floats], ModelOutput],
        discount: float,
    ) -> tuple[StoredFile, pa.Table]:
        """Return the file, and the id, label, predicted and key of the audit's labelled items.

        `rest` has or makes the predictions that `propagated` lacks. Their confidence is multiplied
        by `discount`.
        """
        rows = segment.read_labels()
        given, in_audit = self._given(rows), np.asarray(rows["in_audit"])
        is_given = np.asarray(given.is_valid())
        targets, confidence = np.full(len(rows), np.nan), np.full(len(rows), np.nan, np.float32)
        for received, factor in (propagated, 1), (rest, discount):
            if not callable(received) and (table := self.shuffle.read(received)) is not None:
                positions = table["position"].to_numpy()
                targets[positions] = table["target"].to_numpy()
                confidence[positions] = table["confidence"].to_numpy() * factor
        if len(missing := np.flatnonzero((~is_given | in_audit) & np.isnan(targets))):
            assert callable(rest), "a shuffle brings a prediction for every row"
            output = rest(read_vectors(segment.files, segment.features, missing))
            targets[missing], confidence[missing] = output.targets, output.confidence * discount
        confidence[is_given & self.training.has_classes] = 1
        predicted = self.training.encoder.decode(np.nan_to_num(targets))
        ids = segment.files.read_table(segment.features, ["id"])["id"]
        table = pa.table(
            {
                "id": ids,
                "label": pc.coalesce(given, predicted),
                "confidence": pa.array(confidence, from_pandas=True),
                "key": rows["key"],
            }
        )
        audited = pa.table({"id": ids, "label": given, "predicted": predicted, "key": rows["key"]})
        file = segment.files.write_table(f"{folder}/{segment.number:05d}.parquet", table)
        return file, audited.filter(in_audit & is_given)

    def _given(self, rows: pa.Table) -> pa.Array:
        """People's labels in the table's type. A missing value such as NA is no quantity."""
        labels = rows["label"].combine_chunks()
        if self.training.has_classes:
            return labels
        return pa.array(self.training.encoder.encode(labels), from_pandas=True)
