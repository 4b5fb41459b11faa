"""A modality that lives in one file goes through a whole job, on workers that never imported it."""

import csv
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

import unsupervised_core as uc
from unsupervised_core.modalities import registry

TOY = Path(__file__).with_name("toy_modality.py")
POLY_A, POLY_C = "A" * 24, "C" * 24
# These two have the same 4-mers, and so the same vector, but they are different molecules.
ONE = POLY_A + "GCTGTTTGCTCATGCT"
ANAGRAM = POLY_A + "GCTCATGCTGTTTGCT"
OTHER_STRAND = "AGCATGAGCAAACAGC" + "T" * 24


def sequences():
    def bases():
        return "".join(draw.choices("ACGT", k=30))

    draw = random.Random(0)
    rows = {f"a{n}": bases() + POLY_A for n in range(30)}
    rows |= {f"c{n}": POLY_C + bases() for n in range(30)}
    rows |= {"a-one": ONE, "a-anagram": ANAGRAM, "a-strand": OTHER_STRAND}
    return rows | {"a-lower": f"{ONE[:10]} {ONE[10:]}".lower(), "bad": POLY_A + "NNN"}


def write_input(file, rows):
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows([("id", "lab", "read"), *((it, "x", rows[it]) for it in rows)])


@pytest.fixture(scope="module")
def toy():
    """Run the file as a script would define it, so that the workers have no way to import it."""
    exec(compile(TOY.read_text(), TOY, "exec"), {"__name__": "__main__"})
    yield
    del registry._registered["dna"]


@pytest.fixture(scope="module")
def job(toy, scheduler, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dna")
    write_input(folder / "reads.csv", sequences())
    return uc.Job(
        inputs=folder / "reads.csv", out=folder / "store", clusters=2, scheduler=scheduler
    )


@pytest.fixture(scope="module")
def results(job):
    return uc.run(job)


def test_clusters_follow_the_repeats_and_are_named_after_them(results):
    names = {it["cluster"]: it["name"] for it in results.table("clusters").to_pylist()}
    found = {(it["id"][0], names[it["cluster"]]) for it in results.table("items").to_pylist()}
    assert found == {("a", "AAAA"), ("c", "CCCC")}


def test_the_modality_rejects_rows_by_its_own_rule(results):
    [reject] = results.table("rejects").to_pylist()
    assert (reject["id"], reject["reason"]) == ("bad", "the sequence has unknown bases")


def test_the_other_strand_is_a_copy_and_an_anagram_with_the_same_vector_is_not(results):
    kinds = {it["id"]: it["kind"] for it in results.table("duplicates").to_pylist()}
    assert kinds == {"a-one": "kept", "a-lower": "exact", "a-strand": "near"}
    nearest = {it["id"]: it["distance"] for it in results.search(id="a-one", top=3).to_pylist()}
    assert nearest["a-anagram"] == pytest.approx(0, abs=1e-6)
    assert results.assign([sequences()["c7"].lower()])["duplicate_of"].to_pylist() == ["c7"]


def test_a_search_and_the_report_show_its_previews(results):
    [hit] = results.search(text=sequences()["c7"].lower(), top=1).to_pylist()
    assert (hit["id"], hit["preview"]) == ("c7", "CCCCCCCCCCCC… (54 bases)")
    page = results.report().read_text()
    assert "64 sequences in 2 clusters" in page
    assert "(54 bases)" in page


def test_its_items_can_be_labelled_and_exported(results, job, tmp_path):
    uc.pick(job.out, budget=4, to=tmp_path / "queue.csv", scheduler=job.scheduler)
    results.export("items", to=tmp_path / "items.csv", with_input=True)
    for name in ("queue.csv", "items.csv"):
        rows = list(csv.DictReader((tmp_path / name).read_text("utf-8-sig").splitlines()))
        assert rows
        assert all(it["read"] == sequences()[it["id"]] for it in rows)


def test_a_second_night_embeds_only_the_new_sequence(job, tmp_path):
    job = job.model_copy(update={"inputs": (str(tmp_path / "a.csv"),), "out": str(tmp_path / "s")})
    for rows in (sequences(), sequences() | {"c-new": POLY_C + "GATTACA"}):
        write_input(tmp_path / "a.csv", rows)
        counts = uc.run(job).manifest.counts
    assert (counts.rows_embedded, counts.items) == (1, 65)


def test_another_process_needs_an_entry_point_since_the_store_names_no_code(results, job, tmp_path):
    def search():
        code = f"import unsupervised_core as uc; print(uc.open({job.out!r}).search(id='c7'))"
        path = json.dumps([str(tmp_path), str(TOY.parent)])
        command = [sys.executable, "-c", f"import sys; sys.path += {path}; {code}"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert "modality 'dna', which is unknown here" in search().stderr
    (package := tmp_path / "dna-1.dist-info").mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: dna\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[unsupervised.modalities]\ndna = toy_modality:Dna\n")
    assert "(54 bases)" in search().stdout
