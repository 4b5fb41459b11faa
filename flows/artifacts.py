"""The artifacts that a run shows in Prefect's UI: its progress, summary and changes."""

import re
import time
from dataclasses import replace
from uuid import UUID

from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)

from unsupervised_core.labels.records import Work
from unsupervised_core.labels.summary import label_facts, split_facts
from unsupervised_core.pipeline.redaction import without_labels
from unsupervised_core.pipeline.results import Results
from unsupervised_core.pipeline.summary import RunSummary, summarise
from unsupervised_core.store.history import without_url_secrets
from unsupervised_core.types import Progress
from unsupervised_flows.output import printable

UPDATE_SECONDS = 2  # Each update is a request to the server.
MAX_CHANGES = 200  # Births, splits and merges come first.
# The lines of a summary that Prefect may see: they hold only counts, settings and cluster names.
SHARED_FACTS = (
    *("Rows", "Conflicts", "Changes", "New items", "Features", "Noted", "Clusters", "Structure"),
    *("Cluster ids", "Neighbours", "Duplicates", "Defects"),
    *("Seconds", "Run", "Tables", "Store", "Report"),
)


class ProgressArtifacts:
    """A progress callback that keeps an artifact for each step, and calls `inner` too."""

    def __init__(self, inner: Progress) -> None:
        self._inner = inner
        self._artifacts: dict[str, UUID] = {}
        self._percents: dict[str, float] = {}
        self._updated = 0.0
        self._failed = False

    def __call__(self, step: str, done: int, total: int | None, unit: str = "rows") -> None:
        self._inner(step, done, total, unit)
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
        except Exception:  # A run must neither fail nor wait because a bar was not drawn.
            self._failed = True
        self._percents[step], self._updated = percent, time.monotonic()


def publish_summary(results: Results, *, share_items: bool) -> None:
    create_markdown_artifact(
        as_markdown(summarise(results) if share_items else _without_items(results)),
        key="unsupervised-summary",
        description=f"Run {results.commit.run}",
    )
    if results.manifest.builds_on and len(changes := results.table("changes")):
        create_table_artifact(
            changes.slice(0, MAX_CHANGES).to_pylist(),
            key="unsupervised-changes",
            description=f"The clusters that changed in run {results.commit.run}",
        )


def _without_items(results: Results) -> RunSummary:
    summary = summarise(results, with_items=False)
    work = without_labels(results.commit.section(Work))
    facts = {name: fact for name, fact in summary.facts.items() if name in SHARED_FACTS}
    facts |= label_facts(work) | split_facts(work.splits, results.commit.run, with_ids=False)
    return replace(summary, facts=facts)


def as_markdown(summary: RunSummary) -> str:
    lines = [f"# {_literal(summary.headline)}", ""]
    facts = [*summary.news, *summary.facts.items()]
    lines += [f"- **{name}:** {_literal(fact)}" for name, fact in facts]
    for titles, rows in summary.tables():
        cells = [[" · ".join(map(_literal, cell)) for cell in row] for row in rows]
        table = [titles, ["--:", "--:", *["---"] * (len(titles) - 2)], *cells]
        lines += ["", *(f"| {' | '.join(row)} |" for row in table)]
    return "\n".join([*lines, ""])


def _literal(text: str) -> str:
    """Remove URLs' secrets, and escape all punctuation so that no markup or link survives."""
    entities = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
    text = printable(without_url_secrets(text))
    return re.sub(r"[!-/:-@\[-`{-~]", lambda it: entities.get(it[0], f"\\{it[0]}"), text)
