"""What the page does alike as a report and as the app, in headless Chromium."""

import shutil

import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

import unsupervised_core as uc
from tests import tickets
from tests.labelled import give
from tests.samples import write_csv, write_pictures

ROWS = pd.concat(tickets.both_nights()).set_index("id")


@pytest.fixture(params=["report", "app"])
def show(request, serve, visit, tmp_path):
    def show(store, **options):
        is_app = request.param == "app"
        return visit(
            serve(store) if is_app else uc.open(store).report(tmp_path / "p.html"), **options
        )

    return show


def listed(page):
    return page.locator("#panel .found + .list .item")


def search(page, words, found):
    page.fill("#map-search", words)
    expect(page.locator("#panel [role=status]")).to_have_text(f"{found} found")


def test_a_cluster_lists_all_members_new_ones_first_and_a_walk_is_retraced(show, store):
    items = uc.open(store).table("items").to_pandas().set_index("id")
    members = items.index[items.cluster == items.cluster["t1-36-0"]]
    page = show(store)
    page.fill("#cluster-search", "zebra")  # in one member, which is not typical
    expect(page.locator("#cluster-list tr.opens td:nth-child(3)")).to_have_text([str(len(members))])

    page.locator("#panel .entry").first.click()
    seen = []
    for start in range(0, len(members), 24):
        expect(page.locator("#panel .pager")).to_contain_text(f"{start + 1}\N{EN DASH}")
        seen += [it.split("\n") for it in listed(page).all_inner_texts()]
        if len(seen) < len(members):
            page.locator("#panel").get_by_role("button", name="Next").click()
    assert sorted(it[0] for it in seen) == sorted(ROWS.text[members])
    assert ["new" in it for it in seen] == [at < 36 for at in range(len(members))]

    place, id = page.locator("#panel .pager span").inner_text(), page.locator("#panel dd").first
    listed(page).first.click()
    first = id.inner_text()
    page.locator("#panel .list .item").first.click()
    expect(id).not_to_have_text(first)
    second = id.inner_text()
    page.go_back()
    expect(id).to_have_text(first)
    page.go_back()
    expect(page.locator("#panel .pager span")).to_have_text(place)
    page.go_forward()
    page.go_forward()
    page.reload()
    expect(id).to_have_text(second)
    expect(page.locator("#cluster-search")).to_have_value("zebra")
    page.get_by_role("button", name="Back to the list").click()
    expect(page.locator("#panel .pager span")).to_have_text(place)


def test_search_ranks_whole_words_takes_phrases_and_keeps_labels_apart(show, store):
    give(store, {"t0-120-9": "male voice"})
    page = show(store)
    search(page, "MALE", "3 texts")
    expect(listed(page).locator("mark")).to_have_count(3)
    expect(listed(page).last).to_contain_text("of males")
    expect(page.locator("#panel .named")).to_have_text("Labelsmale voice")
    search(page, '"male client"', "1 text")
    expect(listed(page)).to_contain_text("for a MALE client")
    expect(page.locator("#canvas")).to_have_class("zoomed")
    search(page, "client male", "3 texts")
    search(page, '"client"', "4 texts")
    search(page, "ebr", "1 text")
    assert listed(page).locator(".text").inner_text().startswith("…")
    search(page, '"ebr"', "0 texts")
    search(page, "<img src=x", "1 text")
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)

    page.locator("#news button, #change-list button").first.click()
    expect(page.locator("#map-search")).to_have_value("")
    expect(page.locator("#panel h3")).to_contain_text("card lost")
    page.click("#zoom-fit")
    page.press("#canvas", "s")
    expect(page.locator("#panel [role=status]")).to_have_text("156 texts")
    box = page.locator("#canvas").bounding_box()
    page.click("#select-area")
    page.mouse.move(box["x"] + 2, box["y"] + box["height"] - 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 2, steps=2)
    page.mouse.up()
    xs = uc.open(store).table("map")["x"].to_numpy()
    left = (xs < (xs.min() + xs.max()) / 2).sum()
    expect(page.locator("#panel [role=status]")).to_have_text(f"{left} texts")


def test_rows_name_their_columns_and_an_outliers_score_is_in_sight(show, once, scheduler):
    def fill(folder):
        columns = {f"a long name {n}": [at % 2 * 9 + at / 50 for at in range(40)] for n in range(9)}
        file = write_csv(folder / "in.csv", **columns, sex=["MALE", "FEMALE"] * 20)
        uc.run(uc.Job(inputs=file, out=folder / "store", clusters=2, scheduler=scheduler))

    page = show(store := once("wide table", fill) / "store", width=400)
    search(page, "male", "20 rows")
    expect(listed(page).first).to_contain_text("sex MALE")
    score = page.locator("#outlier-list tbody b").first
    greatest = max(uc.open(store).table("items")["outlier_score"].to_pylist())
    assert float(score.inner_text()) == pytest.approx(greatest, rel=0.01)
    assert score.bounding_box()["x"] < 100
    page.locator("#cluster-list tr.opens").first.click()
    expect(page.locator(".details .profile-row").first).to_contain_text("against")
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_a_folders_name_gives_its_share_and_copies_their_file_names(show, once, scheduler):
    def fill(folder):
        (folder / "in/dogs").mkdir(parents=True)
        cats = write_pictures(folder / "in/cats", 8)
        for name in "0.png", "1.png":
            shutil.copy(cats / name, folder / "in/dogs" / name)
        for number in range(6):
            Image.new("RGB", (8, 8), (number, 0, 0)).save(folder / f"in/dogs/dark{number}.png")
        job = {"features": "pixels", "clusters": 2, "scheduler": scheduler}
        uc.run(uc.Job(inputs=folder / "in", out=folder / "store", **job))

    page = show(once("cats and dogs", fill) / "store")
    expect(page.locator("#panel .entry .tag")).to_have_text(["cats80%", "dogs100%"])
    group = page.locator("#duplicate-list .group", has_text="cats/1.png")
    expect(group.locator(".item bdi")).to_have_text(["cats/1.png", "dogs/1.png"])
    expect(group).to_have_css("border-left-width", "1px")
