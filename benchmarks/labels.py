"""Accuracy against the number of labels: `python -m benchmarks.labels DATA FOLDER`.

DATA holds banking77/ and caltech50/. Their stores are made in FOLDER, or taken from there. The
published labels play the person. It prints tables for docs/performance.md, and draws
docs/images/labels.png.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.preprocessing import normalize

import unsupervised_core as uc
from benchmarks.person import Person
from benchmarks.plot import DOCS
from unsupervised_core.store.arrays import to_matrix

MULTIPLES = (1, 2, 4, 8)  # labels a class
RANDOM_DRAWS = 3

# From a store, the ids with a label, a budget and a seed, to the ids to label next.
Way = Callable[[Path, list[str], int, int], list[str]]


@dataclass(frozen=True)
class Case:
    name: str
    store: Path
    person: Person
    classes: int

    @property
    def budgets(self) -> list[int]:
        return [multiple * self.classes for multiple in MULTIPLES]


def picked(store: Path, known: list[str], budget: int, seed: int) -> list[str]:
    return list(uc.pick(store, budget, store.with_name("queue.csv"), overwrite=True).ids)


def central(store: Path, known: list[str], budget: int, seed: int) -> list[str]:
    """Make a cluster for each label, old or new, and take from the largest that have none."""
    features = uc.open(store).table("features")
    ids, vectors = np.array(features["id"].to_pylist()), normalize(to_matrix(features["vector"]))
    model = uc.KMeans(n_clusters=len(known) + budget, random_state=seed).fit(vectors)
    sizes = np.bincount(model.labels_)
    sizes[model.labels_[np.isin(ids, known)]] = 0
    distances = np.linalg.norm(vectors - model.cluster_centers_[model.labels_], axis=1)
    return [
        str(ids[np.where(model.labels_ == cluster, distances, np.inf).argmin()])
        for cluster in np.argsort(-sizes, kind="stable")[:budget]
    ]


def at_random(store: Path, known: list[str], budget: int, seed: int) -> list[str]:
    ids = uc.open(store).table("items", ["id"])["id"].to_numpy()
    return np.random.default_rng(seed).permutation(ids)[len(known) :][:budget].tolist()


@contextmanager
def unlabelled(case: Case) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=case.store.parent) as folder:
        yield shutil.copytree(case.store, Path(folder, "store"), symlinks=True)


def in_rounds(case: Case, way: Way, size: int, budgets: list[int], seed: int) -> list[float]:
    """Label `size` items a round, and measure whenever one of the budgets is spent."""
    known: list[str] = []
    accuracies = []
    with unlabelled(case) as store:
        while len(known) < budgets[-1]:
            ids = way(store, known, size, seed)
            case.person.label(store, ids)
            known += ids
            if len(known) in budgets:
                accuracies.append(case.person.accuracy(store))
    return accuracies


def one_round(case: Case, way: Way, seed: int) -> list[float]:
    return [in_rounds(case, way, budget, [budget], seed)[0] for budget in case.budgets]


def several_rounds(case: Case, way: Way, seed: int) -> list[float]:
    return in_rounds(case, way, case.classes, case.budgets, seed)


CURVES = {
    "label pick, several rounds": (several_rounds, picked, 1, "#1f4e87", "-"),
    "label pick, one round": (one_round, picked, 1, "#1f4e87", "--"),
    "Nearest to centroids, several rounds": (several_rounds, central, 1, "#c8681c", "-"),
    "Nearest to centroids, one round": (one_round, central, 1, "#c8681c", "--"),
    "Random": (one_round, at_random, RANDOM_DRAWS, "#777777", "-"),
}


def cases(data: Path, folder: Path) -> list[Case]:
    def store(name: str, inputs: Path, clusters: int) -> Path:
        if not (folder / name).exists():
            uc.run(uc.Job(inputs=[inputs], out=folder / name, clusters=clusters, report=False))
        return folder / name

    file = data / "banking77" / "train.csv"
    banking, caltech = store("banking77", file, 77), store("caltech50", data / "caltech50", 50)
    return [
        Case("banking77", banking, Person.of_column(banking, file, "category"), 77),
        Case("caltech50", caltech, Person.of_folders(caltech), 50),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()

    figure = Figure(figsize=(9, 4.2), layout="constrained")
    for case, axes in zip(cases(options.data, options.folder), figure.subplots(1, 2), strict=True):
        print(f"\n| Labels on {case.name} | {' | '.join(map(str, case.budgets))} |")
        print(f"|---{'|--:' * len(case.budgets)}|")
        for name, (measure, way, seeds, colour, line) in CURVES.items():
            means = np.mean([measure(case, way, seed) for seed in range(seeds)], axis=0)
            print(f"| {name} | {' | '.join(f'{it:.3f}' for it in means)} |", flush=True)
            axes.plot(case.budgets, means, line, color=colour, marker="o", ms=4, label=name)
        axes.set(title=case.name, xscale="log", xlabel="Labels", ylabel="Accuracy over all items")
        axes.set_xticks(case.budgets, list(map(str, case.budgets)))
        axes.minorticks_off()
        axes.grid(axis="y", color="#e4e4e4")
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False, fontsize=9, handlelength=3)
    figure.savefig(DOCS / "images" / "labels.png", dpi=110)


if __name__ == "__main__":
    main()
