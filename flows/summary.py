"""What there is to say about a committed run, for the terminal and for Prefect alike."""

import re
from collections import Counter
from dataclasses import dataclass

from unsupervised_core.ingest.id_matching import REASONS as REPEATS
from unsupervised_core.pipeline.results import Results
from unsupervised_core.report.wording import counted, label_facts, split_facts
from unsupervised_core.store.findings import Findings
from unsupervised_flows.news import local_time, news

LARGEST = 8  # clusters shown
EXAMPLES = 2  # for each
REASONS = 3
COUNTED_REASONS = 1000  # A reason may quote its row, so there can be as many as rows.
NO_STRUCTURE = "found no structure: the items cluster no better than noise, so the cut is arbitrary"
# Control characters, and those that reverse the direction of what follows.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Cluster:
    id: int
    name: str
    size: int
    examples: tuple[str, ...]


@dataclass(frozen=True)
class Summary:
    headline: str
    facts: tuple[tuple[str, str], ...]
    largest: tuple[Cluster, ...]


def inert(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _ACTIVE.sub(lambda it: ascii(it[0])[1:-1], text)


def summarise(results: Results) -> Summary:
    manifest, counts = results.manifest, results.manifest.counts
    features = manifest.features
    clusters = results.table("clusters", ["cluster", "name", "size", "examples"])
    sizes = clusters["size"].to_pylist()
    largest = clusters.sort_by([("size", "descending"), ("cluster", "ascending")]).slice(0, LARGEST)
    reduced = f", reduced by {features.reduction.method}" if features.reduction else ""
    chosen = ", their number found from the data" if manifest.job["clusters"] == "auto" else ""
    stages = ", ".join(
        f"{name} {took:.1f}" for name, took in manifest.seconds.items() if took >= 0.05
    )

    reasons = _reasons(results)

    facts = {
        "Rows": f"{counts.rows_in:,} read, {counts.rows_out:,} kept, "
        f"{counts.rows_rejected:,} rejected",
        "Rejected": _commonest(reasons),
        "Conflicts": _conflicts(reasons[REPEATS["overruled"]]),
        **news(results),
        "Features": f"{features.encoder.description}{reduced}: {counted(features.dims, 'number')} "
        f"an item; {counts.rows_embedded:,} made, {counts.rows_reused:,} reused",
        "Noted": ", ".join(f"{number:,} {what}" for what, number in counts.remarks.items()),
        "Clusters": f"{manifest.job['method']}, {features.metric}{chosen}: sizes {min(sizes):,} to "
        f"{max(sizes):,}, inertia {counts.inertia:,.6g}",
        "Structure": "" if manifest.clustering.has_structure else NO_STRUCTURE,
        "Neighbours": ""
        if counts.recall is None
        else f"{min(manifest.job['neighbors'], counts.items - 1):,} an item, "
        f"measured recall {counts.recall:.3f}",
        "Duplicates": _duplicates(manifest.findings),
        **label_facts(results.commit.work),
        **split_facts(results.commit.work.splits, manifest.run),
        "Seconds": stages,
        "Run": f"{manifest.run}, committed {local_time(results.commit.finished)}",
        "Tables": ", ".join(sorted(results.commit.tables)),
        "Store": results.files.root,
        "Report": _report(results),
    }
    return Summary(
        headline=f"{counted(counts.items, 'item')} in {counted(counts.clusters, 'cluster')}",
        facts=tuple((name, fact) for name, fact in facts.items() if fact),
        largest=tuple(
            Cluster(it["cluster"], it["name"], it["size"], tuple(it["examples"][:EXAMPLES]))
            for it in largest.to_pylist()
        ),
    )


def _report(results: Results) -> str:
    if not ((page := results.manifest.page) and page.html):
        return ""
    is_behind = results.commit.work != results.manifest.work
    return results.files.url(page.html.path) + " (without the labelling done since)" * is_behind


def _duplicates(findings: Findings) -> str:
    if not findings.duplicates:
        return ""
    groups = counted(findings.duplicate_groups, "group")
    return f"{counted(findings.duplicates, 'item')} to spare, in {groups}"


def _conflicts(rows: int) -> str:
    if not rows:
        return ""
    return f"{counted(rows, 'row')} whose label a later row of the same id overrules; see rejects"


def _reasons(results: Results) -> Counter[str]:
    reasons: Counter[str] = Counter()
    for file in results.files_of("rejects"):
        for it in results.files.read_table(file, ["reason"])["reason"].value_counts().tolist():
            reasons[it["values"]] += it["counts"]
        reasons = Counter(dict(reasons.most_common(COUNTED_REASONS)))
    return reasons


def _commonest(reasons: Counter[str]) -> str:
    common = [f"{reason.rstrip('.')} ({count:,})" for reason, count in reasons.most_common(REASONS)]
    return "; ".join(common + (["others"] if len(reasons) > REASONS else []))
