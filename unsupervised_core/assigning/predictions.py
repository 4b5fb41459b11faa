"""Predict new items' labels from their neighbours' predictions, whichever model made those.

This is the inductive step of label propagation, by which a small night predicts its new items too.
"""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.labels.context import LabelSegment
from unsupervised_core.labels.predict.kernels import spreading
from unsupervised_core.labels.predict.kernels.knn import weighted_mean
from unsupervised_core.labels.records import Work
from unsupervised_core.neighbors.item_search import ItemIndex
from unsupervised_core.neighbors.search import Hits
from unsupervised_core.numerics.distances import to_euclidean
from unsupervised_core.types import Integers


def predict(index: ItemIndex, work: Work, hits: Hits) -> dict[str, pa.Array]:
    """The columns `label` and `confidence`. They are null if no neighbour may pass a label on."""
    assert work.predictions

    def read(number: int, positions: Integers) -> pa.Table:
        name = "predictions", number
        return index.files.cached(name, partial(_read_nodes, index, work, number)).take(positions)

    nodes, count = index.gather(hits.keys.ravel(), read), len(hits.keys)
    weights = spreading.link_weights(to_euclidean(hits.distances, index.manifest.features.metric))
    strengths = nodes["confidence"].to_numpy()
    is_unreached = ~strengths.reshape(weights.shape).any(axis=1)
    if work.predictions.task == "quantities":
        values = nodes["label"].to_numpy().reshape(weights.shape)
        weights = weights * strengths.reshape(weights.shape) + is_unreached[:, None]
        return {"label": pa.array(weighted_mean(values, weights), mask=is_unreached)}

    classes = nodes["label"].combine_chunks().dictionary_encode()
    coding = spreading.ClassCoding(np.bincount(classes.indices))
    scores = coding.encode(np.append(np.zeros(count), classes.indices))
    scores.values[count:] *= strengths[:, None]
    links = np.arange(weights.size) // weights.shape[1], count + np.arange(weights.size)
    matrix = spreading.transition_matrix(*links, weights.ravel(), (count, len(scores.values)))
    output = coding.decode(spreading.sweep(matrix, np.arange(count), scores, 1)[:count], None)
    return {
        "label": classes.dictionary.take(pa.array(output.targets.astype(int), mask=is_unreached)),
        "confidence": pa.array(output.confidence, mask=is_unreached),
    }


def _read_nodes(index: ItemIndex, work: Work, number: int) -> pa.Table:
    """A segment's predictions. They repeat an audit's and a test's labels, which stay there."""
    assert work.predictions
    files, audit = index.files.source, np.empty(0, np.int64)
    if work.audits and not work.predictions.request.learn_audit:
        audit = files.read_table(work.audits.draws[-1], ["key"])["key"].to_numpy()
    given = LabelSegment.of(files, index.manifest, work, number, audit).read_labels()
    may_spread = pc.or_(given["label"].is_null(), given["is_training"])
    stored = files.read_table(work.predictions.files[number], ["label", "confidence"])
    strengths = stored["confidence"].fill_null(1).to_numpy() * may_spread.to_numpy()
    return pa.table({"label": stored["label"].combine_chunks(), "confidence": strengths})
