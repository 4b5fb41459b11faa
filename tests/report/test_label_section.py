"""Labels, predictions and splits on the page, in headless Chromium."""

from collections import Counter

import pytest
from playwright.sync_api import expect

import unsupervised_core as uc
from tests import labelled
from tests.labelled import CLASSES, GIVEN, give
from tests.samples import by_id

pytestmark = pytest.mark.slow


@pytest.fixture
def store(once, scheduler, tmp_path):
    return labelled.labelled(once, scheduler, tmp_path)


@pytest.fixture
def bare(once, scheduler, tmp_path):
    return labelled.unlabelled(once, scheduler, tmp_path)


def shown(label):
    return label.replace("\x1b", "\\u001b")


def facts_of(page, id):
    page.fill("#map-search", id)
    page.locator("#panel .item").first.click()
    names, values = (page.locator(f"#panel {it}").all_inner_texts() for it in ("dt", "dd"))
    return dict(zip(names, values, strict=True))


def test_the_page_shows_the_work_done_since_the_run_as_text(visit, store, tmp_path):
    results = uc.open(store)
    page = visit(results.report(tmp_path / "page.html"))
    expect(page.locator("#colourings [aria-pressed=true]")).to_have_text("Label")
    legend = page.locator("#legend .tag").all_inner_texts()
    assert legend == [*map(shown, CLASSES[:2]), "60 given", "90 predicted"]

    splits = by_id(results, "splits", "split")
    for name, count in Counter(splits.values()).items():
        given = sum(splits[id] == name for id in GIVEN)
        cells = page.locator("#splits tr", has_text=name).locator("td").all_inner_texts()
        assert cells == [name, str(count), f"{count / 150:.1%}", str(given)]
    expect(page.locator("#unlabelled-list tbody tr")).to_have_count(1)
    expect(page.locator("#unlabelled-list")).to_contain_text("garden rose")

    page.locator("#panel .entry", has_text=CLASSES[0]).click()
    expect(page.locator("#panel p.faint")).to_contain_text("29 given")
    assert facts_of(page, "t88")["Label"] == f"{shown(CLASSES[1])} (given)"
    facts = facts_of(page, "t147")
    assert facts["Label"].startswith(f"{CLASSES[0]} (predicted, ")
    assert facts["Split"] == splits["t147"]
    page.click("#unlabelled-map")
    expect(page.locator("#panel .entry")).to_have_count(1)
    for colouring in ("Confidence", "Split"):
        page.get_by_role("button", name=colouring, exact=True).click()
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_a_doubtful_label_is_listed_until_it_is_corrected(visit, bare, tmp_path):
    give(bare, GIVEN)
    uc.predict(bare)
    page = visit(uc.open(bare).report(tmp_path / "before.html"))
    expect(page.locator("#second-look .doubt")).to_have_count(1)
    expect(page.locator("#second-look .evidence h4")).to_contain_text("10 of its nearest labelled")
    expect(page.locator("#second-look .evidence .item")).to_contain_text(["card lost"] * 3)
    expect(page.locator("#second-look")).to_contain_text(f"Suggested{CLASSES[0]}")

    give(bare, {"t3": CLASSES[0]})
    page = visit(uc.open(bare).report(tmp_path / "after.html"))
    expect(page.locator("#second-look")).to_have_count(0)
    expect(page.locator("#label-facts")).to_contain_text("stale")


def test_quantities_lie_on_a_scale(visit, bare, tmp_path):
    give(bare, {f"t{n}": f"{n + 1000}.25" for n in range(30)})
    page = visit(uc.open(bare).report(tmp_path / "page.html"))
    expect(page.locator("#legend")).to_have_text("1,0001,03030 given120 without a label")
    assert facts_of(page, "t29")["Label"] == "1,029.25 (given)"


def test_a_store_without_labels_shows_none_and_a_double_click_keeps_the_selection(visit, bare):
    page = visit(uc.open(bare).report())
    expect(page.locator("#labels")).to_have_count(0)
    assert page.locator("#colourings button").all_inner_texts() == ["Cluster"]
    page.clock.install()
    page.locator("#panel .entry").first.click()
    page.dblclick("#canvas", position={"x": 5, "y": 5})
    page.clock.fast_forward(1000)
    expect(page.locator("#panel")).to_contain_text("Nearest clusters")
    page.click("#zoom-fit")
    page.click("#canvas", position={"x": 5, "y": 5})
    expect(page.locator("#panel")).to_contain_text("largest first")
