"""The summary of a committed run, which the terminal prints and Prefect shows as an artifact."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from unsupervised_core.clustering.records import Clustering
from unsupervised_core.duplicates.records import Findings
from unsupervised_core.ingest.id_matching import REASONS as REPEATS
from unsupervised_core.labels.records import Work
from unsupervised_core.labels.summary import label_facts, split_facts
from unsupervised_core.pipeline.results import Results
from unsupervised_core.report.records import Page
from unsupervised_core.wording import counted

LARGEST_CLUSTERS, EXAMPLES_PER_CLUSTER = 8, 2
LISTED = 3  # reasons for rejects, and clusters of each event
COUNTED_REASONS = 1000  # A reason may quote its row, so there can be as many reasons as rows.
NO_STRUCTURE = "found no structure: the items cluster no better than noise, so the cut is arbitrary"
# For each event of the table `changes`: the title of its line, and how a row is described.
EVENTS = {
    "born": ("Born", "size {size:,}"),
    "split": ("Split off", "size {size:,}, from {related}"),
    "merged": ("Merged", "size {size_before:,}, into {related}"),
    "retired": ("Retired", "size {size_before:,}"),
    "grew": ("Grew", "{size_before:,} to {size:,}"),
    "shrank": ("Shrank", "{size_before:,} to {size:,}"),
}


@dataclass(frozen=True)
class RunSummary:
    headline: str
    facts: dict[str, str]  # lines of text by their titles
    largest: list[dict[str, Any]]  # rows of `clusters`: cluster, name, size and examples


def summarise(results: Results) -> RunSummary:
    manifest, work = results.manifest, results.commit.section(Work)
    counts, features, findings = manifest.counts, manifest.features, manifest.section(Findings)
    clusters = results.table("clusters", ["cluster", "name", "size", "examples"])
    sizes, reasons = clusters["size"].to_pylist(), _reject_reasons(results)
    reduced = f", reduced by {features.reduction.method}" if features.reduction else ""
    chosen = ", their number found from the data" if manifest.job["clusters"] == "auto" else ""
    common = [f"{reason.rstrip('.')} ({count:,})" for reason, count in reasons.most_common(LISTED)]
    overruled = reasons[REPEATS["label_conflict"]]
    page = manifest.optional_section(Page)

    # A line whose value is empty, zero or None is left out.
    facts: dict[str, Any] = {
        "Rows": f"{counts.rows_in:,} read, {counts.rows_out:,} kept, "
        f"{counts.rows_rejected:,} rejected",
        "Rejected": "; ".join([*common, "others"] if len(reasons) > LISTED else common),
        "Conflicts": overruled
        and f"{counted(overruled, 'row')} whose label a later row of the same id overrules; "
        "see rejects",
        **_changes(results),
        "Features": f"{features.encoder.description}{reduced}: "
        f"{counted(features.dims, 'dimension')}; {counts.rows_embedded:,} embedded, "
        f"{counts.rows_reused:,} reused",
        "Noted": ", ".join(f"{number:,} {what}" for what, number in counts.remarks.items()),
        "Clusters": f"{manifest.job['method']}, {features.metric}{chosen}: sizes {min(sizes):,} to "
        f"{max(sizes):,}, inertia {counts.inertia:,.6g}",
        "Structure": not manifest.section(Clustering).has_structure and NO_STRUCTURE,
        "Neighbours": counts.recall is not None
        and f"{min(manifest.job['neighbors'], counts.items - 1):,} for each item, "
        f"measured recall {counts.recall:.3f}",
        "Duplicates": findings.duplicates
        and f"{counted(findings.duplicates, 'redundant item')}, "
        f"in {counted(findings.duplicate_groups, 'group')}",
        **label_facts(work),
        **split_facts(work.splits, manifest.run),
        "Seconds": ", ".join(
            f"{stage} {took:.1f}" for stage, took in manifest.seconds.items() if took >= 0.05
        ),
        "Run": f"{manifest.run}, committed {local_time(results.commit.finished)}",
        "Tables": ", ".join(sorted(results.commit.tables)),
        "Store": results.files.root,
        "Report": page
        and page.html
        and results.files.url(page.html.path)
        + ("" if work == manifest.section(Work) else " (without the labelling done since)"),
    }
    largest = clusters.sort_by([("size", "descending"), ("cluster", "ascending")])
    return RunSummary(
        headline=f"{counted(counts.items, 'item')} in {counted(counts.clusters, 'cluster')}",
        facts={title: fact for title, fact in facts.items() if fact},
        largest=[
            row | {"examples": row["examples"][:EXAMPLES_PER_CLUSTER]}
            for row in largest.slice(0, LARGEST_CLUSTERS).to_pylist()
        ],
    )


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M %Z}"


def _reject_reasons(results: Results) -> Counter[str]:
    reasons: Counter[str] = Counter()
    for file in results.files_of("rejects"):
        for it in results.files.read_table(file, ["reason"])["reason"].value_counts().tolist():
            reasons[it["values"]] += it["counts"]
        reasons = Counter(dict(reasons.most_common(COUNTED_REASONS)))
    return reasons


def _changes(results: Results) -> dict[str, str]:
    """Describe what changed since the previous run, if there was one."""
    manifest, counts = results.manifest, results.manifest.counts
    if manifest.builds_on is None:
        return {}
    changes = results.table("changes").to_pylist()
    if not (counts.items_changed or changes):
        since = local_time(manifest.changed)
        return {"Changes": f"Nothing changed. The items are those of {since}."}
    facts = {
        "Changes": f"{counts.items_new:,} new, {counts.items_edited:,} edited, "
        f"{counts.items_removed:,} removed"
    }
    if novelty := manifest.section(Clustering).novelty:
        facts["New items"] = (
            f"{novelty.far_share:.0%} lie far from every old cluster (5% is usual); median "
            f"distance {novelty.median:.3g}, against {novelty.usual_median:.3g} for the old items"
        )
    clusters = results.table("clusters", ["cluster", "name"]).to_pydict()
    names = {
        cluster: f' "{name}"'
        for cluster, name in zip(clusters["cluster"], clusters["name"], strict=True)
        if name not in ("", f"Cluster {cluster}")
    }
    for event, (title, template) in EVENTS.items():
        rows, parts = [row for row in changes if row["event"] == event], []
        for row in rows[:LISTED]:
            detail = template.format_map(row | {"related": ", ".join(map(str, row["related"]))})
            parts.append(f"cluster {row['cluster']}{names.get(row['cluster'], '')} ({detail})")
        if len(rows) > LISTED:
            parts.append(f"{len(rows) - LISTED:,} more")
        facts[title] = "; ".join(parts)
    return facts
