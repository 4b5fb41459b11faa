"""Four nights and a round of labelling, in which one item gets into every table that it can."""

import pytest

import unsupervised_core as uc
from tests.labelled import give
from tests.samples import Words, texts, write_csv

ID, LABEL = "person-4711", "rare-diagnosis"
FIRST, EDITED = "Zebulon Quarkhaven lost his card", "Zebulon Quarkhaven moved to Ottery garden"
WORDS = (ID, LABEL, "zebulon", "quarkhaven", "ottery")
OTHERS = {f"t{n}": f"{text} x{n} y{n * 7}" for n, text in enumerate(texts(range(45)))}
LAST_NIGHT = {**OTHERS, ID: EDITED}


def job(folder, scheduler, rows, **settings):
    pairs = list(rows.items() if isinstance(rows, dict) else rows)
    file = write_csv(folder / "in.csv", id=[it[0] for it in pairs], text=[it[1] for it in pairs])
    usual = {"out": folder / "store", "features": Words(), "clusters": 4, "id_column": "id"}
    return uc.Job(inputs=file, text_column="text", scheduler=scheduler, **usual | settings)


def tell(folder, scheduler):
    store = folder / "store"
    early = dict(list(OTHERS.items())[:40])
    uc.run(job(folder, scheduler, [*early.items(), (ID, FIRST), (ID, FIRST)])).name(0, "First")
    uc.pick(store, 41, folder / "audit.csv", audit=True)
    give(store, {f"t{n}": f"topic {n % 3}" for n in range(9)} | {ID: LABEL})
    uc.predict(store)
    uc.split(store)
    with pytest.raises(uc.InputError, match=ID):
        uc.run(job(folder, scheduler, [*early.items(), (ID, FIRST), (ID, EDITED)]))
    uc.run(job(folder, scheduler, OTHERS))  # It has left,
    uc.run(job(folder, scheduler, LAST_NIGHT))  # and is back under a new key, in its own segment.
