"""A store of awkward ids and texts, and a person's part in the labelling loop."""

import csv
import shutil
import subprocess

import pyarrow as pa

import unsupervised_core as uc
from tests import needs
from tests.samples import Words, by_id, write_csv
from unsupervised_core.labels.queues.writing import write_queue
from unsupervised_core.labels.records import Work
from unsupervised_core.store.commits import current
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import read_manifest

ACTIVE = [
    "<script>alert(1)</script>",
    '=HYPERLINK("http://x.invalid","x")',
    "{{x}} $x",
    "../x",
    'it\'s "so"; a,b',
    "\x1b[31mred",
    "<r>rich</r>",
]
IDS = ["007", "7", "=1+1", "'=1+1", "1e5", "NA", "2024-01-02", "9007199254740993", "Żółć", *ACTIVE]
TEXTS = [f"naïve café 猫 number {number}" for number in range(len(IDS) - len(ACTIVE))] + ACTIVE


def awkward_store(once, scheduler, tmp_path):
    """A copy of a store of `IDS` and `TEXTS`, whose input calls its ids "ticket"."""

    def fill(folder):
        file = write_csv(folder / "in.csv", ticket=IDS, body=TEXTS, note=["private"] * len(IDS))
        job = {"id_column": "ticket", "text_column": "body", "features": Words(), "clusters": 2}
        uc.run(uc.Job(inputs=file, out=folder / "store", report=False, scheduler=scheduler, **job))

    return shutil.copytree(once("awkward", fill) / "store", tmp_path / "store", symlinks=True)


def queue(store, to, ids=None, suggestions=None, **options):
    """Write a queue of these items, or of all in the input's order."""
    files = Files.at(store)
    commit = current(files)
    rows = uc.open(store).table("items").sort_by("key").select(["key", "id", "cluster"])
    if ids is not None:
        rows = rows.take(pa.array([rows["id"].to_pylist().index(id) for id in ids], pa.int64()))
    if suggestions:
        rows = rows.append_column("suggestion", pa.array(suggestions))
        rows = rows.append_column("confidence", pa.repeat(0.75, len(rows)))
    manifest = read_manifest(files, commit.run)
    return write_queue(files, manifest, commit.section(Work), rows, str(to), **options)


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def save(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def fill(path, labels):
    """Type labels into a CSV queue, from the top."""
    rows = rows_of(path)
    for row, label in zip(rows, labels, strict=False):
        row["label"] = label
    return save(path, rows, "utf-8-sig")


def give(store, labels, name="labels.csv", **options):
    """Import a plain table of labels by id."""
    file = write_csv(store.parent / name, id=list(labels), label=list(labels.values()))
    return uc.import_labels(store, file, **options)


def labels_of(store):
    has_labels = current(Files.at(store)).section(Work).labels
    return by_id(uc.open(store), "labels", "label") if has_labels else {}


def problems_of(imported):
    return [(it["problem"], it["id"], it["label"]) for it in imported.left_out.to_pylist()]


def libreoffice(kind, *files):
    """Open files in LibreOffice and save them as this kind, into a folder beside them."""
    folder = files[0].parent / "saved"
    profile = f"-env:UserInstallation={(files[0].parent / 'profile').as_uri()}"
    command = [needs.program("soffice"), profile, "--headless", "--convert-to", kind]
    subprocess.run([*command, "--outdir", folder, *files], check=True, capture_output=True)
    return [folder / f"{file.stem}.{kind.partition(':')[0]}" for file in files]
