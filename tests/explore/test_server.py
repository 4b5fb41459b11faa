"""The app's answers and refusals, against servers and files that these tests make."""

import io
import json
import os
import random
import shutil
import signal
import socket
import threading
from contextlib import suppress
from http.client import HTTPException

import fsspec
import numpy as np
import pandas as pd
import psutil
import pytest
from PIL import Image
from scipy.spatial.distance import cdist

import unsupervised_core as uc
from tests import needs, tickets
from tests.command import Command
from tests.explore.client import Client, RefusedError
from tests.samples import Words, by_id, texts, write_csv, write_pictures, write_vectors
from unsupervised_core.explore.server import Explorer

KILLS = int(os.environ.get("KILLS", 2))
ROWS = pd.concat(tickets.both_nights()).set_index("id")


def keys_of(store):
    return by_id(uc.open(store), "items", "key")


def labels_of(store):
    return by_id(uc.open(store), "labels", "label")


def test_it_listens_on_loopback_and_refuses_other_tokens_origins_and_hosts(serve, store):
    app = Client(serve(store))
    port, key = app.parts.port, keys_of(store)["t0-120-9"]
    listening = [it for it in psutil.Process().net_connections() if it.status == "LISTEN"]
    assert [it.laddr.ip for it in listening if it.laddr.port == port] == ["127.0.0.1"]
    save = json.dumps({"labels": [{"key": key, "label": "a"}]}).encode()
    wrongs = [
        {"query": ""},
        {"query": "token="},
        {"query": app.parts.query[:-1]},
        {"query": "token=%ff%C3%A9"},
        {"Origin": "http://elsewhere.test"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Origin": "null"},
        {"Host": f"elsewhere.test:{port}"},
        {"Host": f"localhost.elsewhere.test:{port}", "Origin": "http://localhost"},
    ]
    for path, body in ("/", None), ("/api/save", save), (f"/picture/{key}/64", None):
        for wrong in wrongs:
            status, answer = app.request(path, body, **wrong)
            assert (status, b"t0-120" in answer) == (403, False), wrong
    assert uc.open(store).status()["labels"] == 0
    tunnel = {"Host": "localhost:9", "Origin": "http://localhost:9"}
    assert app.request("/api/save", save, **tunnel)[0] == 200
    assert labels_of(store) == {"t0-120-9": "a"}


def test_it_serves_no_file_but_the_stores_own_items(serve, run, tmp_path):
    folder = write_pictures(tmp_path / "pictures", 4)
    run(folder, features="pixels", neighbors=0)
    Image.new("RGB", (8, 8), "red").save(private := tmp_path / "private.png")
    app, keys = Client(serve(tmp_path / "store")), keys_of(tmp_path / "store")
    status, data = app.request(f"/picture/{keys['1.png']}/64")
    assert Image.open(io.BytesIO(data)).tobytes() == Image.open(folder / "1.png").tobytes()

    (folder / "2.png").unlink()
    (folder / "2.png").symlink_to(private)
    paths = [f"/picture/{keys['2.png']}/64", "/picture/99/64", f"/picture/{10**30}/64"]
    for start in "", "/picture", "/download", "/api":
        paths += [f"{start}/../private.png", f"{start}/..%2Fprivate.png", f"{start}/{private}"]
    for path in [*paths, "/commits/000001.json", "/latest/manifest.json"]:
        status, data = app.request(path)
        assert status in (404, 405), path


def test_a_wrong_request_or_port_gets_its_cause(serve, store, tmp_path):
    app = Client(serve(store))
    for method, values, cause in [
        ("find", {"query": {"cluster": "x"}, "start": 0, "count": 5}, "cluster"),
        ("find", {"query": {"keys": [10**30]}, "start": 0, "count": 5}, "too large"),
        ("values", {"field": "input.clerk"}, "no column"),
        ("save", {"labels": [{"key": 1, "label": " "}]}, "at least 1 character"),
        ("save", {"labels": [{"key": 1, "label": "\ud800"}]}, "valid text"),
        ("rename", {"cluster": 77, "name": "x"}, "no cluster 77"),
        ("undo", {"edits": 1}, "Reload"),
        ("_write", {}, "Not Found"),
    ]:
        with pytest.raises(RefusedError, match=cause):
            app(method, **values)
    with pytest.raises(uc.InputError, match="holds no committed run"):
        Explorer(str(tmp_path / "nothing"))
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(uc.InputError, match="port"),
    ):
        Explorer(str(store), taken.getsockname()[1])


def test_queries_find_what_pandas_does_on_a_disk_and_on_s3(serve, store, place):
    if "://" in place:
        for link in [it for it in store.rglob("*") if it.is_symlink()]:
            link.unlink()
        fsspec.filesystem("s3").put(f"{store}/", f"{place}/copy", recursive=True)
    app = Client(serve(f"{place}/copy" if "://" in place else store))
    rows = ROWS.join(uc.open(store).table("items").to_pandas().set_index("id"))
    day = (tickets.day_of(1) - pd.Timestamp(0).date()).days
    for condition, expected in [
        ({"field": "input.channel", "values": ["mail", "phone"]}, rows.channel != "chat"),
        ({"field": "input.hours", "low": 3, "high": 9.5}, rows.hours.between(3, 9.5)),
        ({"field": "input.opened", "low": day}, rows.opened >= str(tickets.day_of(1))),
        ({"field": "input.text", "contains": "ROSE"}, rows.text.str.contains("rose")),
        ({"field": "Newness", "values": ["new in this run"]}, rows.index.str.startswith("t1")),
    ]:
        found = app.ids(filters=[condition], order="newest")
        assert found == list(rows[expected].sort_values("key", ascending=False).index)
    assert dict(app("values", field="input.channel")) == dict(rows.channel.value_counts())

    cluster = int(rows.cluster["t1-36-0"])
    members = rows[rows.cluster == cluster].assign(old=lambda it: it.index.str.startswith("t0"))
    assert app.ids(cluster=cluster) == list(members.sort_values(["old", "distance", "key"]).index)
    stored = by_id(uc.open(store), "features", "vector")
    vectors = np.array([stored[id] for id in rows.index])
    distances = sorted(cdist(vectors[[3]], vectors, "cosine")[0])[1:11]
    opened = app("item", key=int(rows.key.iloc[3]))
    assert opened["distances"] == pytest.approx(distances, abs=1e-5)
    assert [name for name, _ in opened["details"]] == ["opened", "channel", "hours"]
    assert app.ids(words="Quoll") == []  # in an excluded column
    assert b"Quoll" not in app.request("/")[1]


def test_a_search_that_probes_few_cells_finds_the_nearest_in_any_shard(
    serve, run, set_sizes, tmp_path
):
    set_sizes(exact_search_rows=100, min_shard_rows=1000, shard_bytes=1, app_search_rows=600)
    random = np.random.default_rng(0)
    vectors = (20 * random.normal(size=(30, 8))).repeat(100, 0) + random.normal(size=(3000, 8))
    results = run(write_vectors(tmp_path / "in.parquet", vectors), metric="euclidean", neighbors=0)
    assert len(results.index().record.shards) > 1
    app, keys = Client(serve(tmp_path / "store")), keys_of(tmp_path / "store")
    for row in range(0, 3000, 300):
        expected = np.sort(cdist(vectors[[row]], vectors)[0])[1:11]
        assert app("item", key=keys[f"v{row}"])["distances"] == pytest.approx(expected, abs=1e-3)


def test_a_label_outlasts_a_second_tab_and_a_night_and_an_erased_item_goes(
    serve, store, once, scheduler, tmp_path
):
    app, keys = Client(serve(store)), keys_of(store)
    assert app("save", labels=[{"key": keys["t0-120-9"], "label": "NA"}])["refused"] == []
    stale = [{"key": keys["t0-120-9"], "label": "b"}, {"key": keys["t0-120-8"], "label": "1.0"}]
    assert app("save", labels=stale)["refused"] == [keys["t0-120-9"]]
    saved = {"t0-120-9": "NA", "t0-120-8": "1.0"}

    folder = shutil.copytree(tickets.two_nights(once, scheduler) / "in", tmp_path / "in")
    tickets.tickets(2, 9).to_csv(folder / "2.csv", index=False)
    job = {"features": Words(), "exclude": "clerk", "scheduler": scheduler, "clusters": 4}
    night = threading.Thread(target=uc.run, args=[uc.Job(inputs=folder, out=store, **job)])
    with Command("explore", store, "--no-browser", cwd=tmp_path).process as process:
        other = Client(process.stdout.readline().strip())
        night.start()
        for id in list(keys)[20:60]:
            other("save", labels=[{"key": keys[id], "label": (label := ROWS.text[id][:4])}])
            saved[id] = label
            night.join(0.1)
        night.join()
        process.terminate()
    assert (process.returncode, labels_of(store)) == (0, saved)
    assert len(uc.open(store).table("label_history")) == len(saved)
    assert len(uc.open(store).files_of("label_history")) <= 17
    assert len(app.ids()) == 165

    assert app.ids(words="zebra") == ["t0-120-3"]
    app("leave_out", query={"words": "zebra"}, restore=False)
    uc.forget(store, "t0-120-3")
    assert (app.ids(words="zebra"), app("item", key=keys["t0-120-3"])) == ([], None)
    assert b"zebra" not in app.request("/")[1]
    assert len(uc.open(store).table("left_out")) == 0


def test_the_queue_spares_an_audits_items_and_quantities_take_no_word(serve, store):
    app, keys = Client(serve(store)), list(keys_of(store).values())
    app("queue", skipped=[], first=[], audit=False)
    app("audit", size=len(keys) - 1)
    spared = app("queue", skipped=[], first=[], audit=False)["row"]["key"]
    assert app("queue", skipped=[spared], first=[], audit=False) is None
    others = [it for it in keys if it != spared]
    assert app("queue", skipped=others, first=[], audit=True) is None

    app("save", labels=[{"key": spared, "label": "3"}])
    app("task", task="quantities")
    with pytest.raises(RefusedError, match="Give a number"):
        app("save", labels=[{"key": others[0], "label": "three"}])
    assert app("save", labels=[{"key": spared, "label": "4", "was": "3"}])["refused"] == []


def test_a_search_by_meaning_and_classes_from_names_agree_with_the_commands(serve, run, tmp_path):
    needs.model("sentence-transformers/all-MiniLM-L6-v2")
    results = run(write_csv(tmp_path / "in.csv", text=texts(range(30))), neighbors=0)
    app = Client(serve(store := tmp_path / "store"))
    found = app.ids(meaning="flowers")
    assert found == results.search(text="flowers", top=30)["id"].to_pylist()
    uc.predict(store, classes=["flowers", "money"])
    assert set(app.ids(label="flowers")) == set(found[:10])
    assert [it["predicted"] for it in app("progress")["classes"]] == [20, 10]


def test_kills_during_labelling_lose_no_saved_label(store, tmp_path):
    keys, saved, sent, chance = keys_of(store), {}, {}, random.Random(0)
    for round in range(KILLS):
        command = Command("explore", store, "--no-browser", cwd=tmp_path)
        app = Client(command.process.stdout.readline().strip())
        if round == 0:  # This starts the child process, which must end with its parent.
            assert app("queue", skipped=[], first=[], audit=False)["row"]["id"] in keys
        kill = threading.Timer(chance.uniform(0, 0.4), command.process.kill)
        with suppress(OSError, HTTPException):
            for number, id in enumerate(chance.sample(list(keys), len(keys))):
                sent = {id: f"round {round}"}
                given = {"key": keys[id], "label": sent[id], "was": saved.get(id)}
                assert app("save", labels=[given])["refused"] == []
                saved |= sent
                if number == 1:
                    kill.start()
        command.finish(-signal.SIGKILL, grace=30)
        stored = labels_of(store)
        assert stored in (saved, saved | sent)
        saved = stored
    assert uc.open(store).status()["labels"] == len(saved) >= 2
