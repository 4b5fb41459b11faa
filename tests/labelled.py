"""A store of texts that has been through the labelling loop."""

import shutil

import unsupervised_core as uc
from tests.samples import Words, texts, write_csv

ITEMS = 150
CLASSES = ["</script><img src=x onerror=alert(1)>", "=1+1 [x](y) @all \x1b[31m", "garden"]
# Item n is about topic n % 3. Nobody labelled the third topic, and t3 is labelled wrongly.
GIVEN = {f"t{n}": CLASSES[n % 3] for n in range(90) if n % 3 < 2} | {"t3": CLASSES[1]}


def give(store, labels):
    file = write_csv(store.parent / "given.csv", id=list(labels), label=list(labels.values()))
    return uc.import_labels(store, file)


def unlabelled(once, scheduler, to):
    """Its input has columns whose names an export needs for itself."""

    def fill(folder):
        ids = [f"t{n}" for n in range(ITEMS)]
        rows = [f"{text} {n * 7} {n * 11} x{n}" for n, text in enumerate(texts(range(ITEMS)))]
        own = {"Split": ["old"] * ITEMS, "confidence": ["high"] * ITEMS}
        file = write_csv(folder / "in.csv", id=ids, text=rows, **own)
        job = {"features": Words(), "clusters": 3, "id_column": "id", "text_column": "text"}
        uc.run(uc.Job(inputs=file, out=folder / "store", scheduler=scheduler, **job))

    return shutil.copytree(once("unlabelled", fill) / "store", to / "store", symlinks=True)


def labelled(once, scheduler, to):
    """With `GIVEN`, predictions and splits."""

    def fill(folder):
        give(store := unlabelled(once, scheduler, folder), GIVEN)
        uc.predict(store)
        uc.split(store, ratios="60/20/20")

    return shutil.copytree(once("labelled", fill) / "store", to / "store", symlinks=True)
