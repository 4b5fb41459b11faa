"""Every released format opens, and docs/format.md is enough to read the current one."""

import json
import re
import tarfile
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import TypeAdapter

import unsupervised_core as uc
from tests.samples import by_id, texts, write_pictures
from tests.store import specimen
from unsupervised_core.clustering.records import Clustering
from unsupervised_core.duplicates.records import Findings
from unsupervised_core.ingest.records import Listing
from unsupervised_core.labels.records import Work
from unsupervised_core.neighbors.records import StoredIndex
from unsupervised_core.report.records import Page
from unsupervised_core.store.commits import Commit
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import FORMAT, Manifest, encode_record, read_record
from unsupervised_core.store.prune import prune
from unsupervised_core.trends.records import Trends

DOCS = Path(__file__).parents[2] / "docs"
SECTIONS = {
    Commit: [Work],
    Manifest: [Listing, Clustering, StoredIndex, Findings, Trends, Page, Work],
}
GROW = {
    "texts": lambda folder: specimen.write_texts(folder, range(70)),
    "rows": lambda folder: specimen.write_rows(folder, 48),
    "pictures": lambda folder: write_pictures(folder / "pictures", 9),
}


def unpack(number, folder):
    with tarfile.open(specimen.RELEASED / f"format-{number}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(params=range(1, FORMAT + 1))
def folder(request, tmp_path):
    return unpack(request.param, tmp_path)


def names_in(page):
    return set(re.findall(r"`(\w+)`", (DOCS / page).read_text(encoding="utf-8")))


def newest(store):
    return json.loads(max((store / "commits").glob("*.json")).read_text())


def plain_tables(store):
    """Read as another program would."""
    return {
        name: pa.concat_tables(pq.read_table(store / file["path"]) for file in files)
        for name, files in newest(store)["tables"].items()
    }


@pytest.mark.parametrize("name", specimen.JOBS)
def test_a_released_store_opens_whole(folder, name):
    store = folder / "stores" / name
    written, results = plain_tables(store), uc.open(store)

    for table, rows in written.items():
        assert results.table(table, rows.column_names).equals(rows)
    items = written["items"]
    assert results.status()["rows_out"] == len(items)
    assert results.export("items", folder / "items.csv", with_input=True) == len(items)
    if name != "pictures":  # Their files are no longer where the store saw them.
        assert results.sample(3, folder / "sample.csv") == 3
    assert len(results.search(id=items["id"][0].as_py(), top=3)) == 3
    if name != "rows":
        new = {"texts": texts([3]), "pictures": [folder / "pictures/3.png"]}[name]
        assert results.assign(new)["duplicate_of"].to_pylist()[0] in ("003", "3.png")
    assert "<canvas" in results.report(folder / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", specimen.JOBS)
def test_a_night_builds_on_a_released_store_and_keeps_peoples_work(folder, name, scheduler):
    before = uc.open(folder / "stores" / name)
    # Format 1 prepared pictures and table columns in another way, so they are embedded once more.
    is_embedded_again = before.commit.format == 1 and name != "texts"
    tables = {"labels": "label", "items": "key", "splits": "split"}
    known = {it: by_id(before, it, tables[it]) for it in tables.keys() & before.commit.tables}

    GROW[name](folder)
    after = specimen.run(folder, name, scheduler=scheduler, report=False)
    prune(after.files, keep=1)

    assert after.status()["rows_reused"] == (0 if is_embedded_again else len(known["items"]))
    again = specimen.run(folder, name, scheduler=scheduler, report=False, seed=1)
    assert (again.status()["rows_embedded"], again.commit.format) == (0, FORMAT)
    for table, values in known.items():
        assert by_id(after, table, tables[table]).items() >= values.items()
    if name == "texts":
        assert by_id(after, "labels", "label")["000"] == "card"  # It had left, and is back.
        assert after.table("names").to_pylist() == [{"cluster": 0, "name": "First"}]
        assert len(after.table("predictions")) == len(after.table("items"))


@pytest.mark.parametrize("kind", SECTIONS)
def test_a_change_to_the_records_needs_a_new_specimen(tmp_path, kind):
    """If this fails after a release, raise FORMAT and keep the old specimen."""
    pattern = "*/commits/*.json" if kind is Commit else "*/runs/*/manifest.json"
    stores = unpack(FORMAT, tmp_path) / "stores"
    paths = [str(it.relative_to(stores)).split("/", 1) for it in stores.glob(pattern)]
    assert paths
    for store, path in paths:
        record = read_record(Files.at(stores / store), path, kind)
        assert record.sections.keys() == {it.SECTION for it in SECTIONS[kind]}
        parsed = filter(None, map(record.optional_section, SECTIONS[kind]))
        written = json.loads(encode_record(path, record.with_sections(*parsed)))
        stored = json.loads((stores / store / path).read_text())
        assert written | {"seal": ""} == stored | {"seal": ""}


def test_the_specification_names_every_field_and_column(tmp_path):
    named = names_in("format.md")
    assert {it.SECTION for it in SECTIONS[Manifest]} <= named
    for kind in (Commit, Manifest, *SECTIONS[Manifest]):
        schema = TypeAdapter(kind).json_schema()
        for record in (schema, *schema.get("$defs", {}).values()):
            assert record.get("properties", {}).keys() - named <= {"sections"}, record["title"]

    named |= names_in("reference/tables.md")
    for path in unpack(FORMAT, tmp_path).glob("stores/*/[!.l]*/**/*.parquet"):  # not the links
        columns = {it for it in pq.read_schema(path).names if not it.startswith("input.")}
        assert columns - named == set(), path


def test_a_checksum_is_what_the_specification_says(tmp_path):
    store = unpack(FORMAT, tmp_path) / "stores/texts"
    commit = newest(store)
    for path in (f"commits/{commit['number']:06d}.json", commit["tables"]["items"][0]["path"]):
        before, mark, rest = (store / path).read_bytes().rpartition(b"unsupervised-crc32:")
        blank = before + mark + b"00000000:00000000" + rest[17:]
        assert int(rest[:8], 16) == zlib.crc32(path.encode() + blank)
