"""From a fresh store to an exported table without the terminal, in headless Chromium."""

import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

import unsupervised_core as uc
from tests import needs, tickets
from tests.labelled import CLASSES
from tests.samples import by_id

ROWS = pd.concat(tickets.both_nights()).set_index("id")
NAMES = dict(
    zip((it[:4] for it in tickets.SUBJECTS), [CLASSES[0], "NA", "garden", "parcels"], strict=True)
)


@pytest.fixture(autouse=True)
def _patient():
    """A busy machine takes a while to start the app's child process."""
    expect.set_options(timeout=90_000)
    yield
    expect.set_options(timeout=None)


def button(page, name):
    return page.get_by_role("button", name=re.compile(f"^{re.escape(name)}")).first


def submit(page):
    page.locator("#form-dialog .primary").press("Enter")


def downloaded(page):
    with page.expect_download(timeout=90_000) as download:
        submit(page)
    return download.value.path()


def settled(page):
    expect(page.locator("#task > div:not([aria-busy]) :is(#label-input, .sheet)")).to_be_visible()


def label_queue(page, count, truth_of, shown=".shown p.meta > bdi"):
    """Type the labels of the queue's next items, by keyboard alone."""
    for _ in range(count):
        settled(page)
        before = page.locator(shown).inner_text()
        page.keyboard.type(truth_of(before))
        page.keyboard.press("Enter")
        expect(page.locator(shown)).not_to_have_text(before)


def confirm(page):
    """Enter first scrolls to the items that have not been on the screen."""
    given = page.locator("#given").inner_text()
    for _ in range(24):
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done, 30)))")
        before = page.evaluate("scrollY")
        page.keyboard.press("Enter")
        if page.evaluate("scrollY") <= before:
            break
    expect(page.locator("#given")).not_to_have_text(given)
    settled(page)


def test_texts_are_filtered_curated_and_undone(serve, visit, store):
    def sizes():
        return sorted(uc.open(store).table("clusters")["size"].to_pylist())

    page, before = visit(serve(store)), sizes()
    heading, status = page.locator("#panel h3"), page.locator("#panel [role=status]")
    page.get_by_label("Colour by a column").select_option("input.channel")
    expect(page.locator("#legend .tag")).to_have_count(3)
    page.locator("#panel .entry").first.click()
    button(page, "Rename").click()
    page.keyboard.type(CLASSES[0])
    submit(page)
    expect(heading).to_contain_text(CLASSES[0])
    button(page, "Merge").click()
    page.locator("#form-dialog .check").first.click()
    submit(page)
    expect(page.locator("h1")).to_contain_text("3 clusters")
    expect(status).to_have_text(f"{sizes()[-1]} texts")
    button(page, "Split").click()
    submit(page)
    expect(page.locator("#notice")).to_contain_text("Split into")
    for what in "split", "merge", "new name":
        page.click("#undo")
        submit(page)
        expect(page.locator("#notice")).to_contain_text(f"Undid the {what}")
    assert (sizes(), len(uc.open(store).table("names"))) == (before, 0)
    expect(page.locator("#undo")).to_be_hidden()

    page.fill("#map-search", "garden")
    button(page, "Filter").click()
    page.get_by_label("Column", exact=True).select_option("input.channel")
    page.locator("#form-dialog .check", has_text="mail").click()
    submit(page)
    wanted = ROWS[ROWS.text.str.contains("garden") & (ROWS.channel == "mail")]
    expect(status).to_have_text(f"{len(wanted)} texts found")
    button(page, "Export these").click()
    page.get_by_label("Format").select_option("csv")
    exported = pd.read_csv(downloaded(page))
    assert dict(zip(exported.id, exported.text, strict=True)) == dict(wanted.text)
    button(page, "Leave out").click()
    submit(page)
    expect(page.locator("#panel .badge", has_text="left out")).to_have_count(len(wanted))
    assert set(by_id(uc.open(store), "left_out", "key")) == set(wanted.index)
    page.click("#undo")
    submit(page)
    expect(page.locator("#panel .badge", has_text="left out")).to_have_count(0)

    page.locator("#chips .chip").click()
    page.locator("#panel .found + .list .item").first.click()
    button(page, "More like this").click()
    expect(page.locator("#panel .found + .list .text").first).to_contain_text("garden rose")


def test_texts_are_labelled_in_the_queue_and_in_bulk_audited_and_exported(serve, visit, store):
    def truth_of(id):
        return NAMES[ROWS.text[id][:4]]

    def given():
        return by_id(uc.open(store), "labels", "label")

    page, shown = visit(serve(store)), ".shown p.meta > bdi"
    page.locator("#screens").get_by_text("Label").click()
    label_queue(page, 8, truth_of)
    assert set(given().values()) == set(NAMES.values())
    last = uc.open(store).table("label_history")["id"][-1].as_py()
    page.keyboard.press("ArrowLeft")
    expect(page.locator(shown)).to_have_text(last)
    assert last not in given()
    page.keyboard.press("Delete")
    expect(page.locator(shown)).not_to_have_text(last)
    expect(page.locator("#predictions")).to_have_text("Predictions are current, from 7 labels.")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".suggested").first).to_be_visible()
    settled(page)
    page.keyboard.press("1")
    expect(page.locator("#given")).to_have_text("8")

    button(page, "In bulk").click()
    settled(page)
    before, texts = given(), page.locator(".candidate .text").all_inner_texts()
    label = page.get_by_label("Their label").input_value()
    page.locator(".candidate .item").nth(1).click()
    confirm(page)
    added = {id: it for id, it in given().items() if id not in before}
    assert sorted(ROWS.text[list(added)]) == sorted([texts[0], *texts[2:]])
    assert set(added.values()) == {label}
    button(page, "Queue").click()
    expect(page.locator(".shown .text")).to_have_text(texts[1])

    button(page, "Audit").click()
    page.locator("#task").get_by_text("Start an audit").click()
    page.get_by_label("How many").fill("6")
    submit(page)
    label_queue(page, 5, truth_of)
    expect(page.locator(".suggested")).to_have_count(0)
    expect(page.locator("#progress")).to_contain_text("from 5 audited texts")
    page.click("#export")
    table = pd.read_parquet(downloaded(page))
    assert set(table.id) == set(ROWS.index) - {last}
    assert list(table.label) == list(map(truth_of, table.id))
    assert set(table.id[table.label_source == "given"]) == set(given())

    page.locator("#screens").get_by_text("Browse").click()
    expect(page.locator("#legend")).to_contain_text(f"{len(given())} given")
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_a_tab_keeps_the_others_label_and_learns_of_its_new_name(serve, visit, store):
    address, shown = serve(store), ".shown p.meta > bdi"
    first, second = (visit(f"{address}#screen=label") for _ in range(2))
    settled(second)
    id = second.locator(shown).inner_text()
    label_queue(first, 1, lambda _: "lost card")
    label_queue(second, 1, lambda _: "other")
    expect(second.locator("#notice")).to_contain_text("labelled elsewhere")
    second.keyboard.press("ArrowLeft")
    settled(second)
    assert by_id(uc.open(store), "labels", "label") == {id: "lost card"}
    first.keyboard.type("card")
    expect(first.get_by_role("option")).to_have_text(["lost cardEnter", "New classcard"])

    first.click("#theme")
    first.locator("#screens").get_by_text("Browse").click()
    expect(first.locator("#legend")).to_contain_text("1 given")
    assert first.locator("html").get_attribute("data-theme") == "dark"
    first.goto(f"{address}#cluster=0")
    button(first, "Rename").click()
    first.keyboard.type("Mine")
    submit(first)
    expect(second.locator("#notice")).to_contain_text("new names")


def test_photos_are_labelled_by_cluster_at_400_pixels_and_exported_as_folders(
    serve, visit, run, tmp_path
):
    (folder := tmp_path / "in").mkdir()
    for number, noise in enumerate(np.random.default_rng(0).integers(0, 60, (40, 40, 40, 3))):
        pixels = noise + np.roll([190, 0, 0], number % 2)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{'rg'[number % 2]}{number}.png")
    run(folder, features="pixels")  # without a report
    page = visit(serve(tmp_path / "store"), width=400)
    expect(page.locator("#outlier-list img").first).to_be_attached()  # It follows with the map.
    for cluster in range(2):
        page.locator("#panel .entry").nth(cluster).click()
        button(page, "Label these").click()
        settled(page)
        expect(page.locator(".candidate img").first).to_have_js_property("naturalWidth", 40)
        assert page.evaluate("document.documentElement.scrollWidth") == 400
        page.keyboard.type(page.locator(".candidate img").first.get_attribute("alt")[0])
        page.keyboard.press("Enter")
        page.keyboard.press("Enter")  # Most of the page has not been seen, so this only scrolls.
        assert page.evaluate("scrollY") > 0
        assert uc.open(tmp_path / "store").status()["labels"] == 20 * cluster
        with page.expect_response("**/api/save*"):
            for _ in range(12):
                page.wait_for_timeout(50)
                page.keyboard.press("Enter")
        expect(page.locator("#task")).to_contain_text("No image here is left")
        with page.expect_event("load"):
            page.locator("#screens").get_by_text("Browse").click()
        page.locator("#panel .back").click()
        button(page, "Cluster").click()
    page.click("#export")
    page.get_by_label("Format").select_option("zip")
    page.get_by_label("First split the store").check()
    names = [it.split("/") for it in zipfile.ZipFile(downloaded(page)).namelist() if ".png" in it]
    assert {it[1] for it in names} == {"train", "validation", "test"}
    assert [label for *_, label, _ in names] == [it[-1][0] for it in names]
    assert len(names) == 40


def test_a_table_is_labelled_and_exported_by_keyboard_alone(serve, visit, run, tmp_path):
    rows = pd.read_csv(needs.dataset("penguins/penguins.csv")).rename_axis("bird").reset_index()
    rows["bird"] = "p" + rows["bird"].astype(str)
    rows.drop(columns="species").to_csv(file := tmp_path / "in.csv", index=False)
    run(file, id_column="bird", exclude=["sex", "year"], clusters=3, report=True)
    truth = dict(zip(rows.bird, rows.species, strict=True))
    page = visit(serve(tmp_path / "store", classes=["Adelie", "Chinstrap", "Gentoo"]))

    def tab_to(name, key="Tab"):
        for _ in range(30):
            page.keyboard.press(key)
            if page.evaluate("document.activeElement.textContent") == name:
                return page.keyboard.press("Enter")
        pytest.fail(f"{name} cannot be reached")

    tab_to("Label")
    label_queue(page, 12, lambda id: truth[id][0])  # One letter finds the class.
    expect(page.locator(".shown dt").first).to_have_text("island")
    tab_to("Export…", "Shift+Tab")
    expect(page.get_by_label("Format")).to_be_focused()
    with page.expect_download(timeout=90_000) as download:
        tab_to("Export")
    table = pd.read_parquet(download.value.path())
    assert (table.label_source == "given").sum() == 12
    assert (table.label == table.id.map(truth)).mean() > 0.9
