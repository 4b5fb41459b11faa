"""The models, the second look and the audit: `python -m benchmarks.predicting DATA FOLDER`.

DATA holds banking77/, caltech50/, ag-news/, snips/ and penguins/. The stores are made in FOLDER, or
taken from there. The published labels play the person. It prints tables for docs/performance.md.
"""

import argparse
import gzip
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

import unsupervised_core as uc
from benchmarks import clusters, labels
from benchmarks.datasets import FASHION, fashion
from benchmarks.labels import Case, at_random, picked, unlabelled
from benchmarks.person import Person
from unsupervised_core.labels.records import Work
from unsupervised_core.store.arrays import to_column
from unsupervised_core.types import Floats

MODELS = ("auto", "spread", "knn", "softmax")
PLANTED = 0.05  # of the labels
AUDIT, AUDITS = 200, 40


def cases(data: Path, folder: Path) -> Iterator[Case]:
    yield from labels.cases(data, folder)
    for name in ("ag-news", "snips"):
        yield of_vectors(name, *clusters.labelled(data, name), folder, metric="cosine")
    digits = load_digits()
    yield of_vectors("digits", digits.data.astype(np.float32), digits.target, folder)
    classes = gzip.decompress((FASHION / "t10k-labels-idx1-ubyte.gz").read_bytes())[8:]
    yield of_vectors("Fashion", fashion()[-10_000:], np.frombuffer(classes, np.uint8), folder)
    file, store = data / "penguins" / "penguins.csv", folder / "penguins"
    if not store.exists():
        uc.run(uc.Job(inputs=[file], out=store, clusters=3, exclude=["species"], report=False))
    yield Case("penguins", store, Person.of_column(store, file, "species"), 3)


def of_vectors(name: str, vectors: Floats, classes: np.ndarray, folder: Path, **job) -> Case:
    truth = {f"item {row}": f"class {it}" for row, it in enumerate(classes)}
    if not (store := folder / name).exists():
        file = folder / f"{name}.parquet"
        pq.write_table(pa.table({"id": list(truth), "vector": to_column(vectors)}), file)
        uc.run(uc.Job(inputs=[file], out=store, clusters=10, report=False, **job))
    return Case(name, store, Person(truth), len(set(classes)))


def compare(case: Case, way: labels.Way, budget: int) -> str:
    """Each model's accuracy on the unlabelled items, and how well auto ranks its errors."""
    cells = []
    with unlabelled(case) as store:
        case.person.label(store, known := set(way(store, [], budget, 0)))
        for model in MODELS:
            made, table = uc.predict(store, model), uc.open(store).table("predictions")
            rows = [it for it in table.to_pylist() if it["id"] not in known]
            right = [it["label"] == case.person.truth[it["id"]] for it in rows]
            if model != "auto":
                cells.append(f"{np.mean(right):.3f}")
                continue
            confidence = [it["confidence"] for it in rows]
            ranking = "" if all(right) else f"{roc_auc_score(right, confidence):.2f}"
            choice = made.model
    return (
        f"| {case.name} | {budget:,} {way_name(way)} | {' | '.join(cells)} | {choice} | {ranking} |"
    )


def way_name(way: labels.Way) -> str:
    return "picked" if way is picked else "random"


def second_look(case: Case, budget: int) -> str:
    random, truth = np.random.default_rng(0), case.person.truth
    with unlabelled(case) as store:
        ids = at_random(store, [], budget, 0)
        planted, classes = ids[: round(PLANTED * len(ids))], set(truth.values())
        wrong = {id: str(random.choice(sorted(classes - {truth[id]}))) for id in planted}
        Person(truth | wrong).label(store, ids)
        listed = set(uc.predict(store, "knn").second_look["id"].to_pylist())
    found, others = len(listed & set(planted)), len(listed - set(planted))
    return f"| {case.name} | {len(ids):,} | {found} of {len(planted)} | {others} |"


def coverage(case: Case) -> str:
    """Draw audit after audit on the same picks. Each is withdrawn before the next."""
    covered, widths = 0, []
    with unlabelled(case) as store:
        case.person.label(store, picked(store, [], 2 * case.classes, 0))
        for turn in range(AUDITS):
            ids = uc.pick(
                store, AUDIT, store.with_name("audit.csv"), audit=True, overwrite=True
            ).ids
            file = store.with_name(f"audit-{turn}.csv")
            labelled = {"id": ids, "label": [case.person.truth[id] for id in ids]}
            csv.write_csv(pa.table(labelled), file)
            uc.import_labels(store, file)
            truth = case.person.accuracy(store)
            found = uc.open(store).commit.section(Work).predictions.accuracy
            assert found
            covered += found.low <= truth <= found.high
            widths.append(found.high - found.low)
            uc.import_labels(store, file, withdraw=True)
    return f"| {case.name} | {covered} of {AUDITS} | {np.mean(widths):.3f} |"


def models_table(every: Iterator[Case]) -> Iterator[str]:
    yield "| Data | Labels | spread | knn | softmax | auto takes | Its confidence's AUROC |"
    for case in every:
        yield compare(case, picked, 2 * case.classes)
        yield compare(case, at_random, min(2000, len(case.person.truth) // 2))


def second_look_table(every: Iterator[Case]) -> Iterator[str]:
    yield "| Data | Labels | Planted errors listed | Other labels listed |"
    for case in every:
        yield second_look(case, 10 * case.classes)
        yield second_look(case, len(case.person.truth))


def audits_table(every: Iterator[Case]) -> Iterator[str]:
    yield "| Data | Intervals that cover | Mean width |"
    yield from map(coverage, islice(every, 2))


TABLES = {"models": models_table, "second-look": second_look_table, "audits": audits_table}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    options = parser.parse_args()
    for name in options.tables:
        for line in TABLES[name](cases(options.data, options.folder)):
            print(line, flush=True)


if __name__ == "__main__":
    main()
