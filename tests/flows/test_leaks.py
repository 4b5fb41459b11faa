"""Strings planted in the input reach neither a real Prefect server's database nor a webhook."""

import base64
import sqlite3
from contextlib import closing, suppress
from types import SimpleNamespace

import pandas as pd
import pytest
from prefect import flow
from prefect.settings import temporary_settings

import unsupervised_core as uc
from tests.faults import serve
from tests.samples import Words, texts, write_csv
from unsupervised_core.pipeline import run as pipeline
from unsupervised_flows import organise
from unsupervised_flows.launch import run_as_flow
from unsupervised_flows.server import embedded_server

pytestmark = pytest.mark.slow

THEIRS = b"the database of another Prefect"
IDS = [f"id{n}-BADGER" for n in range(30)]
# Each is in one text only, so that it cannot become part of a cluster's name.
TEXTS = [f"q{n}ZEBRA {text}" for n, text in enumerate(texts(range(30)))]


class QuotesItsInput(Words):
    def encode(self, batch):
        if any("OTTER" in text for text in batch):
            raise ValueError(f"cannot read {' '.join(batch)}")
        return super().encode(batch)


@pytest.fixture(scope="module")
def seen(tmp_path_factory, scheduler):
    """What the server, the hook and the terminal have after good nights and bad ones."""
    folder, shown = tmp_path_factory.mktemp("leaks"), []
    (home := folder / "home").mkdir()
    for name in ("prefect.db", "configured.db"):
        (home / name).write_bytes(THEIRS)
    url = f"sqlite+aiosqlite:///{home}/configured.db"
    settings = {"home": home, "results.local_storage_path": home / "storage"}

    def job(name, file, **own):
        usual = {"clusters": 2, "report": False, "scheduler": scheduler, "id_column": "id"}
        return uc.Job(inputs=file, out=folder / name, webhook=hook.url, **usual | own)

    def in_terminal(job):
        try:
            with pipeline.Run(job, say=shown.append) as run:
                run_as_flow(run, shown.append)
        except Exception as error:
            shown.append(str(error))

    with (
        pytest.MonkeyPatch.context() as patch,
        serve(lambda request: (200, {}, b"")) as hook,
        serve(lambda request: (403, {}, b"")) as host,
        temporary_settings(settings | {"server.database.connection_url": url}),
    ):
        patch.setenv("PREFECT_API_DATABASE_CONNECTION_URL", url)
        with embedded_server():
            words = {"text_column": "text", "features": QuotesItsInput()}
            file = write_csv(folder / "a.csv", id=IDS, text=TEXTS)
            in_terminal(job("a", file, **words))
            write_csv(file, id=[*IDS, IDS[0]], text=[*TEXTS, "other"])
            in_terminal(job("a", file, **words))
            write_csv(file, id=[*IDS, "new"], text=[*TEXTS, "an OTTER"])

            @flow(log_prints=True)
            def callers_own():
                organise(job("a", file, **words))

            with suppress(uc.UnsupervisedError):
                callers_own()
            sizes = [*range(29), "one LEMUR"]
            in_terminal(job("b", write_csv(folder / "b.csv", id=IDS, x=sizes, y=range(30, 0, -1))))
            in_terminal(job("c", f"{host.url}/c.csv?signature=OKAPI"))
            database = "postgresql://ann:a/OKAPI@127.0.0.1:0/shop"  # no port, so no connection
            in_terminal(job("c", database, query="select * from t where name = 'LEMUR'"))
            in_terminal(job("c", pd.DataFrame({"other": TEXTS})))
            write_csv(file, id=["SHARED", "SHARED"], text=TEXTS[:2])
            in_terminal(job("d", file, share_items=True, **words))
            patch.setattr(pipeline, "make_plan", lambda *_: float(TEXTS[0]))
            in_terminal(job("e", file))

    with closing(sqlite3.connect(home / "unsupervised/prefect.db")) as database:
        server = "\n".join(database.iterdump())
    for file in (home / "storage").glob("*"):  # Prefect pickles a failed flow's error.
        server += str(base64.b64decode(file.read_bytes()))
    posts = b"\n".join(it.body for it in hook.seen).decode()
    return SimpleNamespace(server=server, posts=posts, terminal="\n".join(shown), home=home)


@pytest.mark.parametrize("planted", ["ZEBRA", "BADGER", "OTTER", "LEMUR", "OKAPI"])
def test_no_text_id_cell_or_query_string_leaves(seen, planted):
    assert planted not in seen.server
    assert planted not in seen.posts


def test_counts_and_causes_do_leave(seen):
    for told in (
        "30 items in 2 clusters",
        "has two contents",
        "ValueError",
        "c.csv",
        "0/shop",
        "DataFrame",
    ):
        assert told in seen.server
        assert told in seen.posts
    assert "1 rejected" in seen.server


def test_the_terminal_has_the_whole_message(seen):
    assert IDS[0] in seen.terminal
    assert TEXTS[0] in seen.terminal


def test_a_job_can_ask_for_items(seen):
    assert 'The id "SHARED"' in seen.server
    assert "SHARED" in seen.posts


def test_the_database_of_another_prefect_is_not_touched(seen):
    found = {it.name: it.read_bytes() for it in seen.home.glob("*.db*")}
    assert found == {"prefect.db": THEIRS, "configured.db": THEIRS}
