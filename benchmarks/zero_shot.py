"""Search and prediction from class names: `python -m benchmarks.zero_shot DATA FOLDER`.

DATA holds banking77/ and caltech50/. The stores are made in FOLDER, or taken from there. The photos
are shuffled and numbered, so no file name helps. The classes are named as their publishers spell
them, and the published labels play the person. It prints tables for docs/performance.md.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np

import unsupervised_core as uc
from benchmarks.labels import Case, in_rounds, picked, unlabelled
from benchmarks.person import Person

TOP = 5
ROUNDS = 2


def photos(data: Path, folder: Path) -> Case:
    files, store = sorted(data.glob("caltech50/*/*")), folder / "caltech50-siglip"
    order = np.random.default_rng(0).permutation(len(files))
    renamed = {f"{number:04d}.jpg": files[at] for number, at in enumerate(order)}
    if not (store / "commits").exists():
        (inputs := folder / "numbered").mkdir(parents=True, exist_ok=True)
        for name, file in renamed.items():
            shutil.copy(file, inputs / name)
        uc.run(uc.Job(inputs=[inputs], out=store, features="siglip", clusters=50, report=False))
    return Case("caltech50", store, Person({id: it.parent.name for id, it in renamed.items()}), 50)


def questions(data: Path, folder: Path) -> Case:
    file, store = data / "banking77" / "train.csv", folder / "banking77"
    if not store.exists():
        uc.run(uc.Job(inputs=[file], out=store, clusters=77, report=False))
    return Case("banking77", store, Person.of_column(store, file, "category"), 77)


def search(case: Case) -> None:
    results, truth = uc.open(case.store), case.person.truth
    for form in ("{}", "a photo of a {}."):
        right = {}
        for name in sorted(set(truth.values())):
            hits = results.search(text=form.format(name.replace("_", " ")), top=TOP)
            right[name] = sum(truth[id] == name for id in hits["id"].to_pylist())
        missed = {name: count for name, count in right.items() if count < TOP}
        share = np.mean(list(right.values())) / TOP
        print(f'{case.name}, "{form}": {share:.3f} of the top {TOP} are right; but {missed}')


def predict(case: Case) -> None:
    """Labels are picked in rounds of one for each class, and the accuracy is over all items."""
    budgets = [case.classes * (turn + 1) for turn in range(ROUNDS)]
    print(f"\n| Labels on {case.name} | 0 | {' | '.join(map(str, budgets))} |")
    with unlabelled(case) as store:
        uc.predict(store, classes=sorted(set(case.person.truth.values())))
        named = Case(case.name, store, case.person, case.classes)
        found = [case.person.accuracy(store), *in_rounds(named, picked, case.classes, budgets, 0)]
    print(f"| With the names | {' | '.join(f'{it:.3f}' for it in found)} |")
    found = in_rounds(case, picked, case.classes, budgets, 0)
    print(f"| Without | | {' | '.join(f'{it:.3f}' for it in found)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    search(caltech := photos(options.data, options.folder))
    predict(caltech)
    predict(questions(options.data, options.folder))


if __name__ == "__main__":
    main()
