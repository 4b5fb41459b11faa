import base64
import json
import logging
import re
import socket
import threading

import pytest

import unsupervised_core as uc
from tests import labelled, stores
from tests.faults import serve
from tests.samples import write_csv
from unsupervised_core.errors import BadRunError
from unsupervised_core.pipeline.webhook import Webhook

ERROR = BadRunError("The input has no rows.")


@pytest.fixture
def server(set_sizes):
    set_sizes(webhook_retry_seconds=0.001)
    with serve(lambda request: (200, {}, b"ok")) as server:
        yield server


def hook(url):
    return Webhook.of(uc.Job(inputs="in.csv", out="store", webhook=url))


def test_a_summary_is_posted_once_and_its_address_is_logged_nowhere(
    server, once, scheduler, monkeypatch, caplog, capsys
):
    results = uc.open(stores.first_run(once, scheduler))
    monkeypatch.setenv("HOOK", server.url.replace("://", "://me:p%40ss@") + "/secret\n")
    with caplog.at_level(logging.DEBUG):
        hook("env:HOOK").committed(results)

    [post] = server.seen
    body = json.loads(post.body)
    assert (post.method, post.path) == ("POST", "/secret")
    assert post.headers["Content-Type"] == "application/json"
    assert base64.b64decode(post.headers["Authorization"].split()[1]) == b"me:p@ss"
    assert (body["status"], body["run"]) == ("committed", results.commit.run)
    assert (body["counts"]["items_new"], body["counts"]["clusters"]) == (30, 2)
    assert "30 items in 2 clusters: 30 new, 0 removed" in body["text"]
    assert "secret" not in caplog.text + repr(hook("env:HOOK"))
    assert capsys.readouterr() == ("", "")


def test_a_summary_counts_labels_and_splits_and_quotes_none(server, once, scheduler, tmp_path):
    hook(server.url).committed(uc.open(labelled.labelled(once, scheduler, tmp_path)))
    body = json.loads(server.seen[0].body)
    assert (body["labels"], body["predictions"]["classes"]) == (60, 2)
    assert sum(body["splits"][it] for it in ("train", "validation", "test")) == 150
    assert "Labels: 60 given. Predictions: 2 classes" in body["text"]
    assert not re.search(rb"script|@all|_ids", server.seen[0].body)


def test_the_inputs_text_stays_inert(server):
    quoted = "<!channel> @everyone <https://a.test|x> [x](//b.test) www.c.test \x1b[2J\u202e\n# x"
    hook(server.url).failed(BadRunError(f'The id "{quoted}" is in rows.csv twice.'))
    body = json.loads(server.seen[0].body)
    assert body["status"] == "failed"
    assert "is in rows.csv twice" in body["error"]
    for text in (body["text"], body["error"]):
        assert not re.search(r"[<>\x1b\u202e\n]|@\w|://|\]\(", text)
    assert "c.test" not in body["text"]


@pytest.mark.parametrize(
    ("faults", "posts", "said"),
    [([503, "drop"], 3, ""), ([500] * 9, 3, "status 500"), ([404] * 9, 1, "status 404")],
)
def test_only_a_passing_fault_is_tried_again(server, capsys, faults, posts, said):
    server.fail(faults, "POST")
    hook(f"{server.url}/secret").failed(ERROR)
    warning = capsys.readouterr().err
    assert (len(server.seen), bool(warning)) == (posts, bool(said))
    assert said in warning
    assert "secret" not in warning


@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_is_not_followed(server, capsys, status):
    server.answer = lambda request: (status, {"Location": f"{server.url}/elsewhere"}, b"")
    hook(server.url).failed(ERROR)
    assert len(server.seen) == 1
    assert "redirects are not followed" in capsys.readouterr().err


def test_a_hook_that_hangs_or_refuses_is_given_up(server, set_sizes, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hook(f"http://127.0.0.1:{closed.getsockname()[1]}/secret").failed(ERROR)
    assert "ConnectionRefusedError" in capsys.readouterr().err

    set_sizes(webhook_deadline_seconds=0.1)
    released = threading.Event()
    server.fault = lambda request: released.wait(30) and "drop"
    hook(server.url).failed(ERROR)
    server.fault = lambda request: None
    released.set()
    assert "no answer within" in capsys.readouterr().err


@pytest.mark.parametrize(
    "url",
    [
        "",
        "host/secret",
        "file:///secret",
        "https:///secret",
        "http://h:x/secret",
        "http://h/secret x",
    ],
)
def test_a_bad_address_is_refused_and_not_repeated(url, monkeypatch):
    monkeypatch.setenv("HOOK", url)
    for setting in (url, "env:HOOK"):
        with pytest.raises(uc.InputError, match="--webhook") as caught:
            hook(setting)
        assert "secret" not in str(caught.value)


def test_an_unset_variable_is_named(monkeypatch):
    monkeypatch.delenv("HOOK", raising=False)
    with pytest.raises(uc.InputError, match=r"HOOK.* is not set"):
        hook("env:HOOK")
    assert hook(None) is None


@pytest.mark.parametrize(
    "path",
    [
        "/workflows/0a1b/triggers/manual/paths/invoke?api-version=1&sig=x",
        "/powerautomate/automations/direct/workflows/0a1b/triggers/manual/paths/invoke?sig=x",
        "/webhookb2/0a@1b/IncomingWebhook/2c/3d",
    ],
)
def test_teams_gets_an_adaptive_card(server, path):
    hook(server.url + path).failed(ERROR)
    body = json.loads(server.seen[0].body)
    [attachment] = body["attachments"]
    assert body["type"] == "message"
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    assert attachment["content"]["type"] == "AdaptiveCard"
    assert "The input has no rows" in attachment["content"]["body"][0]["text"]


def test_google_chat_gets_no_key_but_the_text(server, once, scheduler, capsys):
    server.answer = lambda it: (200 if json.loads(it.body).keys() == {"text"} else 400, {}, b"")
    chat = hook(f"{server.url}/v1/spaces/AAAA/messages?key=k&token=t")
    chat.failed(ERROR)
    chat.committed(uc.open(stores.first_run(once, scheduler)))
    assert "30 items" in json.loads(server.seen[1].body)["text"]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("cells", "cause"),
    [(["7,319", "5,173"] * 20, "--decimal"), (["7319 OKAPI"] * 12 + list(range(400)), "rejected")],
)
def test_a_bad_night_names_no_reject_and_no_cell(server, run, tmp_path, cells, cause):
    file = write_csv(tmp_path / "in.csv", x=cells, y=[it % 7 for it in range(len(cells))])
    with pytest.raises(uc.UnsupervisedError, match=r"7,?319"):
        run(file, columns="x,y", max_rejected=0, webhook=server.url)
    told = json.loads(server.seen[0].body)["error"].replace(str(tmp_path), "")
    assert cause in told
    assert not re.search("7[,.]?319|OKAPI|row 0", told.partition(" Run ")[0])
