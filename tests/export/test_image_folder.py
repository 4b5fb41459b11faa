import shutil
import zipfile
from pathlib import Path
from urllib.parse import unquote

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import unsupervised_core as uc
from tests.labelled import give
from tests.samples import by_id, write_pictures
from tests.topics import topics
from unsupervised_core.export.image_folder import safe_name

LABELS = ["../up", "..", "a/b", "a%2Fb", "__init__", "Żółw 1"]


def images_in(folder):
    return {it.relative_to(folder): it.read_bytes() for it in folder.rglob("*") if it.is_file()}


@given(st.text(st.characters(codec="utf-8") | st.sampled_from("./\\%_ \n"), max_size=300))
@example("")
@example("..")
@example("/" * 300)
def test_any_text_becomes_one_visible_name_that_can_be_read_back(text):
    name = safe_name(text)
    assert Path("folder", name).parts == ("folder", name)
    assert not name.startswith((".", "__"))
    assert len(name.encode()) < 230
    assert name != safe_name(text + ".")
    assert unquote(name) == text or not 0 < len(text) < 30


def test_images_go_into_a_folder_for_their_split_and_label(run, tmp_path):
    (folder := tmp_path / "in").mkdir()
    write_pictures(folder / "sub", 12)
    with zipfile.ZipFile(folder / "more.zip", "w") as archive:
        archive.write(folder / "sub/11.png", "wrong.jpg")
    (folder / "sub/11.png").unlink()
    shutil.copy(folder / "sub/0.png", folder / "sub/copy.png")
    results = run(folder, features="pixels", neighbors=2)
    ids = sorted(id for id, keep in by_id(results, "items", "keep").items() if keep)

    assert results.export("items", tmp_path / "clusters", layout="imagefolder") == 12
    found = {unquote(it.name): int(it.parts[0]) for it in images_in(tmp_path / "clusters")}
    clusters = by_id(results, "items", "cluster")
    assert found == {id + ".png" * id.endswith(".jpg"): clusters[id] for id in ids}

    give(store := tmp_path / "store", labels := dict(zip(ids, LABELS * 2, strict=True)))
    uc.split(store, ratios="50/25/25")
    (folder / "sub/5.png").write_bytes(b"changed")
    results, to, notes = uc.open(store), tmp_path / "out/images", []
    options = {"layout": "imagefolder", "where": "id like 'sub/%'", "say": notes.append}
    assert results.export("splits", to, **options) == 10
    splits = by_id(results, "splits", "split")
    assert {tuple(map(unquote, path.parts)): it for path, it in images_in(to).items()} == {
        (splits[id], labels[id], id): (folder / id).read_bytes()
        for id in ids
        if id.startswith("sub/") and id != "sub/5.png"
    }
    assert "Left out: 1 whose image is gone or has changed." in notes
    assert list(to.parent.iterdir()) == [to]
    for target, message in (to, "new or empty"), (folder / "out", "next run would read it"):
        with pytest.raises(uc.InputError, match=message):
            results.export("splits", target, layout="imagefolder")
    assert not (folder / "out").exists()


def test_only_images_have_this_layout(once, scheduler, tmp_path):
    results = uc.open(topics(once, scheduler, tmp_path))
    for table, message in ("items", "needs images, not texts"), ("clusters", "needs items"):
        with pytest.raises(uc.InputError, match=message):
            results.export(table, tmp_path / "out", layout="imagefolder")
