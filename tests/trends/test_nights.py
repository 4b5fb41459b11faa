"""Five nights of tickets, of which the third has a surge and the fourth a new topic."""

import json
import shutil

import pandas as pd
import pytest

import unsupervised_core as uc
from tests import tickets
from tests.faults import serve
from tests.forgetting.evidence import holders, runs_of
from tests.samples import Words, blobs, by_id, write_vectors
from unsupervised_core.pipeline.summary import summarise
from unsupervised_core.pipeline.webhook import Webhook
from unsupervised_flows.artifacts import _without_items, as_markdown
from unsupervised_flows.terminal import show_summary


@pytest.fixture(scope="module")
def folder(once, scheduler):
    return tickets.five_nights(once, scheduler)


@pytest.fixture(scope="module")
def nights(folder):
    return [uc.open(folder / "store", run) for run in reversed(runs_of(folder / "store"))]


def joined(results, folder):
    rows = pd.concat(map(pd.read_csv, sorted(folder.glob("in/*.csv"))))
    return results.table("items", ["id", "cluster"]).to_pandas().merge(rows, on="id")


def counted(results):
    rows = results.table("trends").to_pylist()
    return {(it["cluster"], str(it["period"].date())): it["items"] for it in rows if it["items"]}


def check_tables(results, folder):
    """Against pandas."""
    rows = joined(results, folder)
    assert counted(results) == rows.groupby(["cluster", rows.opened.str[:10]]).size().to_dict()
    profiles = results.table("profiles").to_pylist()
    assert {it["column"] for it in profiles} == {"channel", "hours"}
    assert {it["cluster"] for it in profiles} == set(rows.cluster)
    for it in profiles:
        cells, members = rows[it["column"]], rows.cluster == it["cluster"]
        if it["value"] is None:
            found, true = ("median", "overall_median"), (cells[members].median(), cells.median())
        else:
            has = cells == it["value"]
            found, true = ("share", "overall_share"), (has[members].mean(), has.mean())
        assert [it[name] for name in found] == pytest.approx(true)


def posted(results, **job):
    with serve(lambda request: (200, {}, b"")) as server:
        Webhook.of(uc.Job(inputs="-", out="store", webhook=server.url, **job)).committed(results)
    return json.loads(server.seen[0].body)


def test_every_nights_trends_and_profiles_agree_with_pandas(nights, folder):
    for results in nights:
        check_tables(results, folder)


def test_only_the_planted_surge_and_topic_are_announced_and_they_come_first(nights, capsys):
    surging = by_id(nights[2], "items", "cluster")["t2-150-0"]
    born = by_id(nights[3], "items", "cluster")["t3-40-0"]
    news = [[(it["event"], it["cluster"]) for it in posted(night)["news"]] for night in nights]
    assert news == [[], [], [("surge", surging)], [("born", born)], []]
    for night, title in enumerate(["Rows", "Rows", "Surge", "New topic", "Rows"]):
        show_summary(nights[night], "store")
        assert capsys.readouterr().out.splitlines()[3].startswith(title)
        assert posted(nights[night])["text"].startswith(title.replace("Rows", "The run"))


def test_the_surges_channel_tops_its_profile_and_leaves_only_if_the_job_asks(nights):
    results = nights[2]
    surging = by_id(results, "items", "cluster")["t2-150-0"]
    top = next(it for it in results.table("profiles").to_pylist() if it["cluster"] == surging)
    assert (top["column"], top["value"], top["distinctive"]) == ("channel", "chat", True)
    line = f"channel = chat: {top['share']:.0%}, against {top['overall_share']:.0%}"
    assert line in summarise(results).news[0][1]
    assert line in posted(results, share_items=True)["text"]
    assert "chat" not in json.dumps(posted(results)) + as_markdown(_without_items(results))


def test_before_the_surge_only_the_true_differences_are_distinctive(nights, folder):
    rows, found = joined(nights[1], folder), nights[1].table("profiles").to_pandas()
    [parcels] = set(rows[rows.text.str.contains("parcel")].cluster)
    assert set(found[found.distinctive].column) == {"hours"}
    assert found.loc[found.score.idxmax()].cluster == parcels


def test_an_excluded_column_is_not_on_the_page(nights):
    assert "Quoll" not in nights[2].report().read_text()


def test_forget_takes_an_items_day_and_category_out_of_every_run(folder, tmp_path):
    store = shutil.copytree(folder / "store", tmp_path / "store", symlinks=True)
    assert any("profiles" in it for it in holders([tickets.RARE_CHANNEL], store))
    uc.forget(store, [tickets.RARE_ID])
    assert holders([tickets.RARE_CHANNEL], store) == []
    for run in runs_of(store):
        check_tables(uc.open(store, run), folder)
    assert "Surge" in posted(uc.open(store, runs_of(store)[2]))["text"]


def test_forgetting_whole_topics_leaves_them_in_no_name_trend_or_news(folder, tmp_path):
    store = shutil.copytree(folder / "store", tmp_path / "store", symlinks=True)
    words = [*tickets.COMETS.split()[:3], *tickets.SUBJECTS[2].split()]
    assert any("themes" in it for it in holders(words, store))
    rows = joined(uc.open(store), folder)
    uc.forget(store, list(rows.id[rows.text.str.contains("comet|garden")]))
    assert holders(words, store) == []
    check_tables(uc.open(store), folder)
    assert posted(uc.open(store, runs_of(store)[1]))["news"] == []


def test_a_small_night_counts_what_came_and_went(run, tmp_path, set_sizes):
    set_sizes(segment_rows=100, nightly_profile_cells=0)
    (tmp_path / "in").mkdir()
    job = {"features": Words(), "clusters": 4, "neighbors": 0, "exclude": "clerk"}
    for night in range(4):
        tickets.tickets(night, 100).to_csv(tmp_path / f"in/{night}.csv", index=False)
    first = run(tmp_path / "in", **job)
    changed = pd.concat([tickets.tickets(3, 100)[2:], tickets.tickets(9, 3)])
    changed.to_csv(tmp_path / "in/3.csv", index=False)
    second = run(tmp_path / "in", **job)
    rows = joined(second, tmp_path)
    assert counted(second) == rows.groupby(["cluster", rows.opened.str[:10]]).size().to_dict()
    assert second.files_of("profiles") == first.files_of("profiles")  # So it kept the centroids.

    third = run(tmp_path / "in", **job | {"exclude": "clerk,channel,opened"})
    assert set(third.table("profiles")["column"].to_pylist()) == {"hours"}
    assert third.table("trends")["period"].unique().to_pylist() == [
        it.manifest.started for it in (first, second)
    ]


def test_without_dates_a_period_is_a_night_that_brought_items(run, tmp_path):
    vectors, groups = blobs(900)
    first = run(write_vectors(tmp_path / "v.parquet", vectors[:300]), clusters=3)
    rows = [*range(330), *range(330, 900, 3)]
    file = write_vectors(tmp_path / "v.parquet", vectors[rows], [f"v{it}" for it in rows])
    second, again = run(file, clusters=3), run(file, clusters=3)
    cluster = by_id(second, "items", "cluster")["v0"]
    found = [tuple(it.values()) for it in again.table("trends").to_pylist()]
    assert [it[1:] for it in found if it[0] == cluster] == [
        (first.manifest.started, 100, None, False),
        (second.manifest.started, (groups[rows[300:]] == 0).sum(), round(220 / 3, 2), True),
    ]
    assert (len(summarise(second).news), summarise(again).news) == (1, [])
    assert len(again.table("profiles")) == 0
