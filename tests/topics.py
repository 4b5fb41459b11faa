"""A store of texts in two segments, with topics of 200, 60 and 10, copies, and other columns."""

import shutil

import pandas as pd

import unsupervised_core as uc
from tests.samples import TOPICS, Words

_TOPICS = [2 if n % 27 == 0 else 1 if n % 27 < 7 else 0 for n in range(270)]
_TEXTS = [f"{TOPICS[it]} " * 3 + f"case {n} {n * 7} x{n}" for n, it in enumerate(_TOPICS)]
COPIES = {f"t{270 + n}": f"t{10 + n}" for n in range(6)}  # each with its original
ROWS = pd.DataFrame(
    {
        "id": [f"t{n}" for n in range(276)],
        "text": _TEXTS + _TEXTS[10:16],
        "channel": ["chat" if n % 4 == 0 else "mail" for n in range(276)],
        "Star Rating": [["1", "3", "10", "n/a", "2"][n % 5] for n in range(276)],
        "source": ["web" if n % 3 else "app" for n in range(276)],
    }
)


def topics(once, scheduler, to):
    def fill(folder):
        job = {"features": Words(), "clusters": 3, "id_column": "id", "text_column": "text"}
        job |= {"out": folder / "store", "scheduler": scheduler, "report": False, "themes": 2}
        for night in ROWS[:200], ROWS[200:]:
            night.to_csv(folder / "in.csv", index=False)
            uc.run(uc.Job(inputs=folder / "in.csv", append=True, **job))

    return shutil.copytree(once("topics", fill) / "store", to / "store", symlinks=True)
