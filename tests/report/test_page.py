"""The page in headless Chromium."""

import re
import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect

import unsupervised_core as uc
from tests import needs, tickets
from tests.forgetting.evidence import runs_of
from tests.samples import Words, blobs, by_id, texts, write_csv, write_pictures, write_vectors

pytestmark = pytest.mark.slow

HOSTILE = [
    "<script>alert(1)</script>",
    "</script><img src=x onerror=alert(2)>",
    "<!--<script>",
    "{{ 7*7 }} {% raw %} ${alert(3)}",
    '=HYPERLINK("x") \'"><b>',
    "../x &amp; \\u003c",
]


@pytest.fixture(scope="module")
def nights(scheduler, tmp_path_factory):
    """A second night that brings a new topic, a copy and an empty text."""
    folder = tmp_path_factory.mktemp("nights")
    job = {"features": Words(), "clusters": "auto", "text_column": "text", "id_column": "id"}
    job |= {"scheduler": scheduler, "out": folder / "store"}
    old = texts(range(100))
    new = [f"comet orbit telescope star comet orbit telescope star {it}" for it in range(20)]
    for rows in (old, [*old, *new, old[4], ""]):
        file = write_csv(folder / "in.csv", id=[f"t{it}" for it in range(len(rows))], text=rows)
        results = uc.run(uc.Job(inputs=file, **job))
    return results


def centre(page):
    box = page.locator("#canvas").bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def painted(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return page.locator("#canvas").evaluate("it => it.toDataURL()")


def find(page, query):
    """Bring an item to the centre of the map."""
    page.fill("#map-search", query)
    page.locator("#panel .item").first.click()


def column(page, number):
    return page.locator(f"#cluster-list tr.opens td:nth-child({number})").all_inner_texts()


def test_a_point_shows_its_text_on_hover_and_its_neighbours_on_click(visit, nights):
    page = visit(nights.report())
    find(page, "t100")
    page.mouse.move(*centre(page))
    expect(page.locator("#tip")).to_contain_text("telescope star 0")
    page.mouse.click(*centre(page))
    expect(page.locator("#panel dl")).to_contain_text("t100")
    expect(page.locator("#panel dl")).to_contain_text("new in this run")
    expected = [int(id[1:]) - 100 for id in by_id(nights, "neighbors", "neighbor_ids")["t100"]]
    listed = page.locator("#panel .list .text").all_inner_texts()
    assert [int(text.split()[-1]) for text in listed] == expected


def test_the_map_zooms_pans_and_colours_by_newness(visit, nights):
    page = visit(nights.report())
    whole, (x, y) = painted(page), centre(page)
    page.mouse.move(x, y)
    page.mouse.wheel(0, -30)  # a little, since the middle of this map is empty
    expect(page.locator("#canvas")).to_have_class(re.compile("zoomed"))  # A wheel is not awaited.
    zoomed = painted(page)
    assert zoomed != whole
    page.mouse.down()
    page.mouse.move(x + 80, y, steps=2)
    page.mouse.up()
    assert painted(page) != zoomed
    page.click("#zoom-fit")
    assert painted(page) == whole
    page.get_by_role("button", name="Newness").click()
    expect(page.locator("#legend")).to_contain_text("21 new in this run")
    assert painted(page) != whole


def test_the_clusters_of_banking77_are_sorted_searched_and_paged(visit, banking):
    results = uc.open(banking)
    sizes = sorted(results.table("clusters")["size"].to_pylist())
    page = visit(results.report())
    assert column(page, 2) == [str(it) for it in sizes[::-1][:15]]
    page.get_by_role("button", name="Size").click()
    page.locator("#cluster-list").get_by_role("button", name="Next").click()
    assert column(page, 2) == [str(it) for it in sizes[15:30]]

    page.fill("#cluster-search", "EXCHANGE rate")
    rows = pd.read_csv(needs.dataset("banking77/train.csv"))["text"].str.lower()
    has_both = rows.str.contains(r"\bexchange") & rows.str.contains(r"\brate")
    items = results.table("items").to_pandas()
    hits = items[has_both[items["row"]].to_numpy()]["cluster"].value_counts()
    assert column(page, 2)[: len(hits)] == list(map(str, hits))
    page.locator("#cluster-list tr.opens").first.click()
    expect(page.locator("#cluster-list .details .pager")).to_contain_text(f"10 of {hits.max()}")


def test_the_page_leads_with_themes_that_open_into_clusters(visit, banking):
    results = uc.open(banking)
    themes = sorted(results.table("themes").to_pylist(), key=lambda it: -it["size"])
    names = {it["cluster"]: it["name"] for it in results.table("clusters").to_pylist()}
    inside = sorted(names[it] for it in themes[0]["clusters"])
    page = visit(results.report())
    listed, whole = page.locator("#panel .entry bdi"), painted(page)
    assert listed.all_inner_texts() == [it["name"] for it in themes]
    listed.first.click()
    assert sorted(listed.all_inner_texts()) == inside
    assert painted(page) != whole
    listed.first.click()
    page.locator("#panel").get_by_role("button", name=themes[0]["name"]).first.click()
    page.get_by_role("button", name="All themes").click()
    assert painted(page) == whole

    page.locator(".theme-card .back").first.click()
    expect(page.locator("#cluster-list tr.opens")).to_have_count(min(15, len(inside)))
    assert set(page.locator("#cluster-list .opener bdi").all_inner_texts()) <= set(inside)


def test_a_surge_leads_the_page_and_opens_into_its_profile_and_trend(visit, once, scheduler):
    store = tickets.five_nights(once, scheduler) / "store"
    results = uc.open(store, runs_of(store)[2])
    [surge] = [it for it in results.table("trends").to_pylist() if it["surge"]]
    page = visit(results.report(), width=400)
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    expect(page.locator("#surge-list tbody tr")).to_contain_text([f"3 Mar 2024{surge['items']}"])
    page.locator("#news button", has_text=f"{surge['items']} texts on 2024-03-03").click()
    expect(page.locator("#panel .profile-row").first).to_contain_text("channel = chat")
    expect(page.locator("#panel .bars .surge")).to_contain_text(f"{surge['items']} texts")


def test_a_later_night_shows_its_changes_and_findings(visit, nights):
    page = visit(nights.report())
    expect(page.locator("#changes")).to_contain_text("21 texts came and 0 went")
    expect(page.locator("#change-list tbody tr")).to_have_count(len(nights.table("changes")))
    expect(page.locator("#history circle")).to_have_count(2 * nights.status()["clusters"])
    expect(page.locator("#trials circle.marked")).to_have_count(1)
    expect(page.locator("#duplicate-list")).to_contain_text("exact copy")
    page.locator("#reject-list tr.opens").click()
    expect(page.locator("#reject-list")).to_contain_text("row 121")

    scores = by_id(nights, "items", "outlier_score")
    page.locator("#outlier-list .item").first.click()
    assert scores[page.locator("#item-dialog dd").first.inner_text()] == max(scores.values())


def test_the_page_works_by_keyboard_in_a_dark_and_narrow_window(visit, nights):
    page = visit(nights.report(), width=360, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    ground = "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]"
    assert int(page.evaluate(ground)) < 50
    page.press("#theme", "Enter")
    assert int(page.evaluate(ground)) > 200

    whole = painted(page)
    page.press("#canvas", "+")
    assert painted(page) != whole
    page.keyboard.press("Enter")
    expect(page.locator("#panel")).to_contain_text("Neighbours")
    page.keyboard.press("Escape")
    expect(page.locator("#panel")).to_contain_text("largest first")
    page.locator("#cluster-list .opener").first.press("Enter")
    expect(page.locator("#cluster-list .details")).to_contain_text("Borderline")


def test_penguins_show_as_rows_without_the_columns_that_were_left_out(visit, run):
    file = needs.dataset("penguins/penguins.csv")
    path = run(file, report=True, clusters=3, exclude="island", map_dims=3).report()
    assert "Torgersen" not in path.read_text()
    page = visit(path)
    page.get_by_role("button", name="xz").click()
    find(page, "adelie 39.1 18.7 181 3750")
    page.mouse.move(*centre(page))
    expect(page.locator("#tip")).to_contain_text("bill_length_mm39.1")


def test_a_large_input_says_that_its_map_is_a_sample(visit, run, tmp_path):
    vectors = blobs(30)[0].repeat(700, axis=0)  # Copies cost the map nothing.
    results = run(write_vectors(tmp_path / "v.parquet", vectors), report=True, neighbors=0)
    assert len(results.table("map")) == 20_000
    caption = visit(results.report()).locator("#caption")
    expect(caption).to_contain_text("20,000 of the 21,000 vectors, from every cluster")


def test_hostile_texts_ids_file_names_and_cluster_names_stay_text(visit, run, tmp_path):
    ids = [*HOSTILE, "\x1b[31m\u202e", "<i>empty"]
    file = write_csv(tmp_path / "<b onclick=x>{{x}}.csv", id=ids, text=[*ids[:-1], ""])
    results = run(file, report=True, features=Words(), id_column="id", text_column="text")
    page = visit(results.name(0, HOSTILE[1]).report(tmp_path / "page.html"))
    assert page.title().startswith(file.name)
    expect(page.locator("#cluster-list")).to_contain_text(HOSTILE[1])
    page.locator("#reject-list tr.opens").click()
    expect(page.locator("#reject-list")).to_contain_text(f"{file.name}row 7<i>empty")
    for text in HOSTILE:
        page.fill("#map-search", text)
        page.locator("#panel .item", has_text=text).first.click()
        assert (
            page.locator("#panel .item-content .text, #panel dd").all_inner_texts()[:2]
            == [text] * 2
        )
    page.fill("#map-search", "31m")
    expect(page.locator("#panel .item .text")).to_have_text("\\u001b[31m\\u202e")
    assert (page.locator("script").count(), page.locator("img, i").count()) == (2, 0)


def test_hostile_column_names_and_cells_stay_text(visit, run, tmp_path):
    columns = {HOSTILE[0]: [1.5, 9.0, 2.5, 9.5] * 10, HOSTILE[1]: HOSTILE[2:4] * 20}
    file = write_csv(tmp_path / "in.csv", **columns)
    page = visit(run(file, report=True, features="table", columns=list(columns)).report())
    page.press("#canvas", "Enter")
    assert page.locator("#panel .item-content dt").all_inner_texts() == HOSTILE[:2]
    assert page.locator("#panel .item-content dd").last.inner_text() in HOSTILE[2:4]
    page.locator("#cluster-list tr.opens").first.click()
    expect(page.locator(".details .profile-row", has_text=f"{HOSTILE[1]} = ")).to_have_count(1)
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_a_picture_shows_on_hover_with_its_name_as_text(visit, run, tmp_path):
    folder, name = write_pictures(tmp_path / "pictures", 9), '"><img src=x onerror=alert(1)>.png'
    (folder / "0.png").rename(folder / name)
    shutil.copy(folder / "1.png", folder / "copy.png")
    page = visit(run(folder, report=True, features="pixels").report())
    find(page, "onerror")
    page.uncheck("#captions")
    painted(page)
    page.mouse.move(*centre(page))
    expect(page.locator("#tip")).to_contain_text(name)
    expect(page.locator("#tip img")).to_have_js_property("naturalWidth", 8)
    expect(page.locator("#duplicate-list img")).to_have_count(2)
    expect(page.locator("#defects h3")).to_have_text("10 tiny")
    page.locator("#defects img").first.click()
    expect(page.locator("#item-dialog dl")).to_contain_text("tiny")


def test_a_single_item_makes_a_whole_page(visit, run, tmp_path):
    file = write_vectors(tmp_path / "v.parquet", [[1.0]])
    page = visit(run(file, report=True, clusters="auto").report())
    expect(page.locator("h1")).to_have_text("1 vector in 1 cluster")
    page.mouse.click(*centre(page))
    expect(page.locator("#panel dl")).to_contain_text("v0")
    page.locator("#cluster-list tr.opens").click()
    expect(page.locator("#cluster-list .details .item")).to_have_count(1)
