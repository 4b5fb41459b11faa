"""What a run shows in Prefect's UI."""

import re
import time
from uuid import UUID

from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)

from unsupervised_core.results import Results
from unsupervised_core.types import Progress
from unsupervised_flows.summary import Summary, inert, summarise

UPDATE_SECONDS = 2  # Each update is a request to the server.
MOST_CHANGES = 200  # Births, splits and merges come first.


class ProgressArtifacts:
    """Passes progress on, and keeps an artifact for each step."""

    def __init__(self, also: Progress) -> None:
        self._also = also
        self._artifacts: dict[str, UUID] = {}
        self._percents: dict[str, float] = {}
        self._updated = 0.0
        self._failed = False

    def __call__(self, step: str, done: int, total: int | None, unit: str = "rows") -> None:
        self._also(step, done, total, unit)
        if self._failed or not total:
            return
        percent, about = 100 * done / total, f"{step}: {done:,} of {total:,} {unit}"
        recent = time.monotonic() - self._updated < UPDATE_SECONDS
        if percent == self._percents.get(step) or (recent and done < total):
            return
        try:
            if step in self._artifacts:
                update_progress_artifact(self._artifacts[step], percent, about)
            else:
                self._artifacts[step] = create_progress_artifact(percent, description=about)  # type: ignore[assignment]
        except Exception:  # Hours of work must neither end nor wait because a bar was not drawn.
            self._failed = True
        self._percents[step], self._updated = percent, time.monotonic()


def publish_summary(results: Results) -> None:
    create_markdown_artifact(
        as_markdown(summarise(results)),
        key="unsupervised-summary",
        description=f"Run {results.commit.run}",
    )
    if results.manifest.builds_on and len(changes := results.table("changes")):
        create_table_artifact(
            changes.slice(0, MOST_CHANGES).to_pylist(),
            key="unsupervised-changes",
            description=f"The clusters that changed in run {results.commit.run}",
        )


def as_markdown(summary: Summary) -> str:
    lines = [f"# {_literal(summary.headline)}", ""]
    lines += [f"- **{name}:** {_literal(fact)}" for name, fact in summary.facts]
    lines += ["", "| Cluster | Items | Name | Nearest to its centre |", "|--:|--:|---|---|"]
    lines += [
        f"| {it.id} | {it.size:,} | {_literal(it.name)} "
        f"| {' · '.join(map(_literal, it.examples))} |"
        for it in summary.largest
    ]
    return "\n".join(lines) + "\n"


def _literal(text: str) -> str:
    """Escape every ASCII punctuation mark, so that no markup, link or image survives."""
    entities = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
    return re.sub(r"[!-/:-@\[-`{-~]", lambda it: entities.get(it[0], f"\\{it[0]}"), inert(text))
