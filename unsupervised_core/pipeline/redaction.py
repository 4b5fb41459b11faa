"""What a run may tell Prefect and the webhook: counts and cluster names, and nothing of an item.

Summaries are built from counts, and errors pass through `redacted`. With --share-items, an error
keeps its whole message. A URL never keeps its credentials or its query.
"""

import re
import sys
import traceback
from dataclasses import replace

from unsupervised_core.errors import UnsupervisedError
from unsupervised_core.labels.records import Work
from unsupervised_core.store.history import without_url_secrets

WITHHELD = "`unsupervised status` or the run's own output has the whole message."
# A cell may hold quotation marks itself, so a quotation runs from the first mark to the last.
_QUOTATION = re.compile(r"""(?:"|(?<!\w)b?')(?:.*(?:"|'(?!\w))|.*)""", re.DOTALL)
_COLUMN_NAME = re.compile(r'(?<=\bcolumn )"[^"]*"')
_QUERY = re.compile(r"\?[\w.%-]+=\S*")  # A library may quote a request without its host.
_START = re.compile(r"[ -~]{12}|[ -~]+")  # of a library's message, and enough to recognise it


def to_stderr(line: str) -> None:
    sys.stderr.write(f"{line}\n")  # A flow with `log_prints` would send a `print` to Prefect.


def redacted(error: Exception, *, share_items: bool) -> Exception:
    """A stand-in for an error that has no cause, no URL's secrets and, by default, no item.

    One of ours loses its quotations and its `private` parts. Any other keeps only its type and
    its traceback, since a library may put any value in its message.
    """
    if isinstance(error, UnsupervisedError):
        whole = str(error)
        text = whole if share_items else _without_input(whole, error.private)
        copy = type(error)(_without_queries(text) + f" {WITHHELD}" * (text != whole))
        copy.private = ()  # Prefect may pickle it into its result storage.
        return copy
    if share_items:
        headline, details = f"{type(error).__name__}: {error}", traceback.format_exception(error)
    else:
        headline, details = f"{type(error).__name__}. {WITHHELD}", _frames(error)
    stand_in = RuntimeError(_without_queries(headline))
    stand_in.add_note(_without_queries("".join(details)))
    return stand_in


def without_labels(work: Work) -> Work:
    """The reason why no prediction was made may quote a label."""
    if not (work.predictions and work.predictions.problem):
        return work
    return replace(work, predictions=replace(work.predictions, problem=WITHHELD))


def _without_input(text: str, private: tuple[str, ...]) -> str:
    for part in filter(None, (it.strip().rstrip(".") for it in private)):
        line = part.splitlines()[0].rstrip(".") or part
        text = text.replace(part, "…").replace(line, "…")
        # Where they were escaped or shortened, there is no telling how far they go on.
        if (start := _START.match(line)) and (at := text.find(start[0])) >= 0:
            text = f"{text[:at]}…"
    masked = _COLUMN_NAME.sub(lambda it: " " * len(it[0]), text)
    if quotation := _QUOTATION.search(masked):
        return f'{text[: quotation.start()]}"…"{text[quotation.end() :]}'
    return text


def _without_queries(text: str) -> str:
    return _QUERY.sub("", without_url_secrets(text))


def _frames(error: BaseException) -> list[str]:
    """The traceback of an error and of its causes, with their types and without their messages."""
    chain = [error]
    while (cause := chain[0].__cause__ or chain[0].__context__) and cause not in chain:
        chain.insert(0, cause)
    return [
        f"Traceback (most recent call last):\n{''.join(traceback.format_tb(it.__traceback__))}"
        f"{type(it).__name__}\n\n"
        for it in chain
    ]
