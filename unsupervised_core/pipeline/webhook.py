"""Post a run's summary or failure to the job's webhook, whose address is a secret.

Each run makes one JSON POST. A refused connection or a transient status is retried, within one
deadline for all attempts, and redirects are not followed. A failure changes neither the commit nor
the exit status. A message may quote a file's name, so markup, mentions and links are escaped.
"""

import base64
import json
import os
import re
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from http.client import HTTPException
from typing import Any, Self
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.labels.records import Work
from unsupervised_core.labels.summary import label_facts, split_facts
from unsupervised_core.pipeline.announcements import announcements
from unsupervised_core.pipeline.redaction import redacted, to_stderr, without_labels
from unsupervised_core.pipeline.results import Results
from unsupervised_core.retries import is_transient
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.history import message_of
from unsupervised_core.urls import without_secrets

ATTEMPTS = 3
CHANGES = 20  # rows of the `changes` table; the rest are only counted
_ZERO_WIDTH_SPACE = "\u200b"  # keeps a chat from seeing a mention or a link
# A chat's hook is known by its host or by its path, which is the same in every cloud.
_TEAMS_HOSTS = (".webhook.office.com", ".logic.azure.com", ".api.powerplatform.com")
_TEAMS = re.compile(r"/webhookb2/|/workflows/[^/]+/triggers/manual/paths/invoke")
_GOOGLE_CHAT = re.compile(r"/v1/spaces/[^/]+/messages")


@dataclass(frozen=True)
class Webhook:
    """Its methods never raise: they `say` what went wrong."""

    url: str = field(repr=False)
    job: Job = field(repr=False)
    say: Callable[[str], None] = to_stderr

    @classmethod
    def of(cls, job: Job, say: Callable[[str], None] | None = None) -> Self | None:
        """Check the job's webhook, if it has one."""
        url, origin = job.webhook, "--webhook"
        if url is None:
            return None
        if named := re.fullmatch(r"env:([A-Za-z_]\w*)", url):
            url, origin = os.environ.get(named[1], "").strip(), f"The variable {named[1]}"
            if not url:
                raise InputError(f"{origin}, which --webhook names, is not set. Set it to the URL.")
        if not _is_web_address(url):
            raise InputError(
                f"{origin} is not a valid web address. Give --webhook a URL that starts with "
                "https:// or http://, or env:NAME for a variable that holds one."
            )
        return cls(url, job, say or to_stderr)

    @property
    def store(self) -> str:
        return without_secrets(self.job.out)

    def committed(self, results: Results) -> None:
        self._send(lambda: _summary(results, self.store, share_items=self.job.share_items))

    def failed(self, error: BaseException, run: str | None = None) -> None:
        shares = self.job.share_items
        safe = redacted(error, share_items=shares) if isinstance(error, Exception) else error
        message = message_of(safe).replace(without_secrets(self.url), "the webhook")
        text = _chat_line(f"The run into {self.store} failed. {message}")
        body = {"status": "failed", "text": text, "store": self.store, "run": run}
        self._send(lambda: body | {"error": _escaped(message)})

    def _send(self, body: Callable[[], dict[str, Any]]) -> None:
        failures: list[str | None] = []

        def deliver() -> None:
            try:
                Retrying(
                    retry=retry_if_exception(_is_undelivered),
                    stop=stop_after_attempt(ATTEMPTS),
                    wait=wait_exponential(SIZES.webhook_retry_seconds),
                    reraise=True,
                )(_post, self.url, json.dumps(_adapted_to_chat(self.url, body())).encode())
                failures.append(None)
            except Exception as error:
                failures.append(_describe_failure(error))

        # A socket's time-out covers neither the look-up of a name nor an answer that trickles.
        thread = threading.Thread(target=deliver, name="webhook", daemon=True)
        thread.start()
        thread.join(SIZES.webhook_deadline_seconds)
        if failure := failures[0] if failures else _describe_failure(TimeoutError()):
            self.say(f"The webhook may have missed this run: {failure}. Check --webhook.")


def _adapted_to_chat(url: str, body: dict[str, Any]) -> dict[str, Any]:
    """Google Chat refuses a key that it doesn't know. Teams drops a body without a card."""
    parts = urlsplit(url)
    if _GOOGLE_CHAT.search(parts.path) or parts.hostname == "chat.googleapis.com":
        return {"text": body["text"]}
    if _TEAMS.search(parts.path) or (parts.hostname or "").endswith(_TEAMS_HOSTS):
        card = {
            "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
            "type": "AdaptiveCard",
            "version": "1.2",
            "body": [{"type": "TextBlock", "text": body["text"], "wrap": True}],
        }
        attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
        # The same addresses also start other Azure workflows, which may read the usual keys.
        return body | {"type": "message", "attachments": [attachment]}
    return body


def _summary(results: Results, store: str, *, share_items: bool) -> dict[str, Any]:
    manifest, counts = results.manifest, results.manifest.counts
    events: Counter[str] = Counter()
    largest = []
    if "changes" in results.commit.tables:
        changes = results.table("changes", ["cluster", "event", "related", "items"])
        events.update(changes["event"].to_pylist())
        largest = sorted(changes.to_pylist(), key=lambda it: -abs(it["items"] or 0))[:CHANGES]
    news, others = announcements(results, with_cells=share_items)
    text = "".join(f"{it.news.title}: {it.text}. " for it in news)
    text += f"The table trends has {others:,} more. " * (others > 0) + (
        f"The run into {store} committed {counts.items:,} items in {counts.clusters:,} clusters: "
        f"{counts.items_new:,} new, {counts.items_removed:,} removed, "
        f"{counts.rows_rejected:,} rejected."
    )
    work = results.commit.section(Work)
    work = work if share_items else without_labels(work)
    facts = label_facts(work) | split_facts(work.splits, manifest.run, with_ids=False)
    text += "".join(f" {title}: {fact.rstrip('.')}." for title, fact in facts.items())
    return {
        "status": "committed",
        "text": _chat_line(text),
        "store": store,
        "run": manifest.run,
        "seconds": round((results.commit.finished - manifest.started).total_seconds(), 3),
        "counts": {key: it for key, it in asdict(counts).items() if key != "remarks"},
        "news": [
            {key: getattr(it.news, key) for key in ("event", "cluster", "items", "expected")}
            | {"period": it.news.period.isoformat(timespec="seconds"), "name": _escaped(it.name)}
            for it in news
        ],
        "events": events,
        "changes": largest,
        **(_labelling(results, work) if work.has_labels or work.splits else {}),
    }


def _labelling(results: Results, work: Work) -> dict[str, Any]:
    """As in the status, but an id may name a person, and a problem may quote a label."""
    found = results.labelling()
    if splits := found["splits"]:
        del splits["newly_excluded_ids"]
    if work.predictions and work.predictions.problem:
        found["predictions"]["problem"] = _escaped(work.predictions.problem)
    return found


def _escaped(text: str) -> str:
    """Leave no markup, mention, link or control character in text that may quote the input."""
    text = "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text)
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"@|:(?=//)|\](?=[(\[:])", rf"\g<0>{_ZERO_WIDTH_SPACE}", text)


def _chat_line(text: str) -> str:
    """A chat also makes a link of anything that looks like a host's name."""
    return re.sub(r"(?<=\w)\.(?=[^\W\d])", f".{_ZERO_WIDTH_SPACE}", _escaped(text))


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return False
    return bool(is_whole and re.fullmatch(r"[!-~]+", url))


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def _post(url: str, body: bytes) -> None:
    """With urllib, since httpx logs every address."""
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    headers = {"Content-Type": "application/json", "User-Agent": "unsupervised"}
    if login:
        user, _, password = map(unquote, login.partition(":"))
        token = base64.b64encode(f"{user}:{password}".encode()).decode()
        headers["Authorization"] = f"Basic {token}"
    request = Request(parts._replace(netloc=host).geturl(), body, headers)
    try:
        build_opener(_NoRedirects).open(request, timeout=SIZES.webhook_deadline_seconds).close()
    except HTTPError as error:
        error.close()
        raise


def _is_undelivered(error: BaseException) -> bool:
    """After a time-out the post may have arrived, and a second one would repeat it."""
    cause = error.reason if type(error) is URLError else error
    return isinstance(cause, OSError) and is_transient(cause) and type(cause) is not TimeoutError


def _describe_failure(error: BaseException) -> str:
    """Say what happened in words that cannot hold the address."""
    if isinstance(error, HTTPError):
        redirect = ", and redirects are not followed" if 300 <= error.code < 400 else ""
        return f"it answered with status {error.code}{redirect}"
    cause = error.reason if isinstance(error, URLError) else error
    if isinstance(cause, TimeoutError):
        return f"it gave no answer within {SIZES.webhook_deadline_seconds:g} seconds"
    if isinstance(cause, OSError | HTTPException):
        return f"the connection failed ({type(cause).__name__})"
    return f"its message could not be made ({type(cause).__name__})"
