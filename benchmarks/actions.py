"""Accuracy against keys and clicks in the app: `python -m benchmarks.actions DATA FOLDER`.

banking77's published labels play a person who knows the classes. The script calls what the page
calls, and counts what the page asks for:

| Step | Actions |
|---|---|
| Open the screen, and paste the list of classes | 4 |
| Label an item of the queue, by its key or by a click on its class | 1 |
| Change between the queue and pages, also for every ten struck items | 1 |
| Correct an item of a page to a class that it offers, or else strike it | 1 |
| Confirm a page | 1, and 1 to scroll if it has over 12 items |
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import unsupervised_core as uc
from benchmarks.person import Person
from unsupervised_core.explore.labelling import Given, Labelling
from unsupervised_core.explore.snapshot import OpenStore
from unsupervised_core.explore.worker import Worker
from unsupervised_core.store.files import Files

ACTIONS = 500
REFRESH = 40  # actions, which take a person longer than a refresh takes the app
STRUCK = 10  # items, after which the person turns to the queue to label them
OFFERED, IN_VIEW = 3, 12  # classes under an item, and items on a laptop's screen


class InProcess(Worker):
    def run(self, command: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return command(*arguments, **options)


def label(store: Path, person: Person, in_queue: int) -> None:
    """Spend so many actions in the queue, and the rest on pages."""
    app = Labelling(OpenStore(Files.at(store)), InProcess())
    spent, refreshed, struck, passed = 4 + (in_queue < ACTIONS), 0, [], []
    while spent < ACTIONS:
        if spent - refreshed >= REFRESH:
            app.model.refresh()
            refreshed = spent
        if len(struck) >= STRUCK:  # They wait at the head of the queue.
            rows = [app.queue([], [key], audit=False)["row"] for key in struck]
            given = [Given(it["key"], person.truth[it["id"]]) for it in rows]
            cost, struck = len(rows) + 2, []
        elif spent >= in_queue:
            app.model.picks = []  # Pages use none, so renewing them would only take time.
            page = app.page(None, None, struck, passed)
            passed = [*passed * (page["label"] not in passed), page["label"]]
            given, cost = [], 1 + (len(page["rows"]) > IN_VIEW)
            for row, suggestions in zip(page["rows"], page["suggestions"], strict=True):
                truth = person.truth[row["id"]]
                offered = [it for it in suggestions if it != page["label"]][:OFFERED]
                cost += truth != page["label"]
                if truth in (page["label"], *offered):
                    given.append(Given(row["key"], truth))
                else:
                    struck.append(row["key"])
        else:
            row = app.queue([], [], audit=False)["row"]
            given, cost = [Given(row["key"], person.truth[row["id"]])], 1
        if (spent := spent + cost) <= ACTIONS:
            app.save(given)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--in-queue", type=int, nargs="+", default=[ACTIONS, 340, 250])
    options = parser.parse_args()
    file, original = options.data / "banking77" / "train.csv", options.folder / "banking77"
    if not original.exists():
        uc.run(uc.Job(inputs=file, out=original, clusters=77))
    person = Person.of_column(original, file, "category")
    print("| Actions in the queue | On pages | Labels | Accuracy |\n|--:|--:|--:|--:|")
    for in_queue in options.in_queue:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            store = shutil.copytree(original, Path(folder, "store"), symlinks=True)
            label(store, person, in_queue)
            accuracy, labels = person.accuracy(store), uc.open(store).labelling()["labels"]
            print(
                f"| {in_queue} | {ACTIONS - in_queue} | {labels:,} | {accuracy:.3f} |", flush=True
            )


if __name__ == "__main__":
    main()
