"""Render a report: one HTML file with its data, styles and scripts, in the store or elsewhere.

Items only ever reach the page as JSON, and its scripts insert them as text. A Content Security
Policy admits the page's own styles and scripts by their hashes, and no other script or request.
Dask is imported only where a report needs items that the run did not gather.
"""

import base64
import hashlib
import json
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files as package_files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.clustering.records import Clustering
from unsupervised_core.clustering.tables import THEMES
from unsupervised_core.duplicates.records import Findings
from unsupervised_core.labels.records import Work
from unsupervised_core.labels.summary import label_facts, split_facts
from unsupervised_core.modalities import modality_of
from unsupervised_core.profiles.tables import read_distinctive
from unsupervised_core.report import payload
from unsupervised_core.report.label_section import MAX_SECOND_LOOKS, LabelSection, read_second_look
from unsupervised_core.report.records import Page
from unsupervised_core.report.tables import (
    CELL_LENGTH,
    MAX_CLUSTERS,
    MAX_COLUMNS,
    MAX_DEFECTIVE,
    MAX_NOVEL,
    MAX_OUTLIERS,
    TEXT_LENGTH,
    ReportTables,
    largest_clusters,
)
from unsupervised_core.sizes import SIZES
from unsupervised_core.store import checksums
from unsupervised_core.store.commits import Commit
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.output_files import (
    HTML_SUFFIXES,
    checked_target,
    replacing,
    report_cache,
)
from unsupervised_core.trends.news import find_news
from unsupervised_core.trends.records import Trends
from unsupervised_core.trends.tables import SCHEMA as TRENDS
from unsupervised_core.wording import counted

_STYLES = ("theme", "frame", "items", "map", "tables", "insights")
# They share one scope, and each uses those before it.
_SCRIPTS = (
    *("elements", "address", "data", "labels", "search", "source"),
    *("colours", "items", "charts", "insights", "themes"),
    *("grid", "camera", "painter", "map", "panel"),
    *("clusters", "changes", "findings", "label_review"),
)
_CLUSTER_COLUMNS = [
    *("cluster", "name", "size", "inertia"),
    *("exemplars", "borderline", "borderline_clusters", "nearest"),
]
_CHANGE_COLUMNS = ["cluster", "event", "related", "size_before", "size"]
_NOT_IN_FORMAT_1 = {"themes": THEMES.append(pa.field("name", pa.string())), "trends": TRENDS}
_PROFILE_ROWS = 6  # for each cluster, and fewer beyond these in all:
_ALL_PROFILE_ROWS = 20_000
_MIN_TEXT_LENGTH = 6
_SHOWN_VALUES = 5  # of a setting that is a list


@dataclass(frozen=True)
class Extension:
    """What a package's own folder `page` adds: a template that extends ours, styles and scripts."""

    package: str = __package__
    template: str = "page.html"
    styles: tuple[str, ...] = ()
    scripts: tuple[str, ...] = ()


def write_page(files: Files, manifest: Manifest) -> Manifest:
    """Store the report of a run that is about to commit, and list it in the manifest."""
    if (page := manifest.optional_section(Page)) is None:
        return manifest
    html = render(files, manifest, ReportTables.read(files, page))
    data = bytearray(html + f"<!-- {checksums.PLACEHOLDER} -->\n".encode())
    written = files.write_checksummed(f"runs/{manifest.run}/report.html", data)
    return manifest.with_sections(replace(page, html=written))


def export_report(files: Files, manifest: Manifest, commit: Commit, to: str | None) -> Path:
    """Return a committed run's report as a local file, with the commit's names and labels."""
    page, newest = manifest.optional_section(Page), with_newest_work(manifest, commit)
    is_current = (newest.section(Work), newest.tables) == (manifest.section(Work), manifest.tables)
    stored = page.html if page and is_current else None
    if to is None and stored and files.is_local and files.exists(stored.path):
        files.read_verified(stored.path)
        return Path(files.url(stored.path))
    if to is None:
        report_cache().mkdir(mode=0o700, parents=True, exist_ok=True)  # A report shows the data.
        target = report_cache() / f"{Path(manifest.run).name}.html"
    else:
        target = checked_target(files, manifest, to, HTML_SUFFIXES)
    html = render(files, newest, read_tables(files, manifest))
    with replacing(target) as partial:
        partial.write_bytes(html)
    return target


def with_newest_work(manifest: Manifest, commit: Commit) -> Manifest:
    """A run with the names and labels of a later commit."""
    # The report does not show what was forgotten, so that alone does not outdate it.
    work = replace(commit.section(Work), forgotten=manifest.section(Work).forgotten)
    tables = {**manifest.tables, "clusters": commit.tables["clusters"]}
    return replace(manifest, tables=tables).with_sections(work)


def read_tables(files: Files, manifest: Manifest) -> ReportTables:
    """The rows that a run's report shows. After --no-report they are gathered now."""
    if page := manifest.optional_section(Page):
        return ReportTables.read(files, page)
    from unsupervised_core.report.tasks import gather_locally

    return gather_locally(files, manifest)


def render(
    files: Files,
    manifest: Manifest,
    tables: ReportTables,
    extension: Extension | None = None,
    more_values: Mapping[str, Any] | None = None,
) -> bytes:
    def read(name: str, columns: list[str] | None = None) -> pa.Table:
        if name not in manifest.tables:
            return _NOT_IN_FORMAT_1[name].empty_table()
        return pa.concat_tables(files.read_table(it, columns) for it in manifest.tables[name])

    features, counts, work = manifest.features, manifest.counts, manifest.section(Work)
    modality, clustering = modality_of(features.layout), manifest.section(Clustering)
    # The labels for a second look may belong to items that the run did not gather.
    doubtful = read_second_look(files, work)
    needed = np.append(doubtful["key"], pc.list_flatten(doubtful["neighbor_keys"]))
    if len(missing := np.setdiff1d(needed, tables.items["key"].to_numpy())):
        from unsupervised_core.report.tasks import with_items

        tables = with_items(files, manifest, tables, missing)
    shown = payload.shown_items(tables)
    labels = LabelSection(files, manifest, shown) if work.has_labels or work.splits else None
    clusters = largest_clusters(read("clusters", _CLUSTER_COLUMNS))
    ids = clusters["cluster"].to_pylist()
    listed, themes = set(ids), read("themes")
    rows_each = min(_PROFILE_ROWS, _ALL_PROFILE_ROWS // len(ids))
    more: dict[str, list[Any]] = {  # columns for the clusters
        "profile": payload.profiles(read_distinctive(files, manifest.tables, rows_each), ids)
    }
    if labels and labels.task:
        more["labels"] = [labels.given_by_cluster[it] for it in ids]
    is_first = tables.first_new_key == 0 and counts.items_new > 0
    changes = read("changes", _CHANGE_COLUMNS)
    listed_changes = changes.slice(0, 0 if is_first else MAX_CLUSTERS).to_pydict()
    values: dict[str, Any] = {
        "noun": modality.noun,
        "total": counts.items,
        "newItems": counts.items_new,
        "isFirst": is_first,
        "ids": features.layout.ids,
        "columns": [it[:CELL_LENGTH] for it in modality.report_columns()[:MAX_COLUMNS]],
        "shown": {"outliers": MAX_OUTLIERS, "novel": MAX_NOVEL, "defective": MAX_DEFECTIVE},
        "map": payload.points(tables.points, shown),
        "changes": listed_changes,
        "history": payload.history(read("sizes"), {*ids, *listed_changes["cluster"]}),
        "isProfiled": bool(features.layout.profiled),
        "trends": payload.trends(read("trends"), manifest.section(Trends).unit, ids),
        "news": payload.news(find_news(files, manifest), listed, modality.noun),
        "duplicates": payload.duplicates(tables.duplicates, shown),
        "trials": [[it.clusters, it.score] for it in clustering.trials],
        "chosen": clustering.chosen,
        **(more_values or {}),
    }
    length = TEXT_LENGTH
    while True:  # Halve the texts' length until the data fits.
        values |= {
            "items": payload.items(tables, shown, length),
            "clusters": payload.clusters(clusters, shown, features.metric, length) | more,
            "themes": payload.themes(themes, listed, length),
            "labels": labels.payload(length) if labels else None,
            "rejects": payload.rejects(tables.rejects, length),
            "ended": payload.ended(tables.ended, length),
        }
        # With "<" escaped, no text can end the script element or open a comment.
        data = json.dumps(values, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
        if len(_encode(data)) <= SIZES.report_bytes or length <= _MIN_TEXT_LENGTH:
            break
        length //= 2

    mapped = shown.slice(0, len(tables.points))
    html = _template(extension or Extension()).render(
        manifest=manifest,
        clustering=clustering,
        findings=manifest.section(Findings),
        work=work,
        title=_title(manifest.job["inputs"]),
        noun=modality.noun,
        has_thumbnails=modality.is_visual,
        is_first=is_first,
        mapped=len(mapped),
        mapped_clusters=len(mapped["cluster"].unique()),
        listed_clusters=len(clusters),
        themes=len(themes),
        trends=values["trends"] if len(values["trends"]["periods"]) > 1 else None,
        has_news=bool(values["news"]),
        shown_groups=len(values["duplicates"]),
        has_outliers=mapped["outlier_score"].null_count < len(mapped),
        events={it["values"]: it["counts"] for it in changes["event"].value_counts().to_pylist()},
        labels=labels,
        label_facts=label_facts(work),
        split_facts=split_facts(work.splits, manifest.run),
        lists_unlabelled=0 in more.get("labels", ()),
        shown_second_looks=MAX_SECOND_LOOKS,
        settings=_settings(manifest.job),
        data=data,
    )
    return _encode(html)


def _encode(text: str) -> bytes:
    return text.encode(errors="replace")  # A path may hold bytes that are not UTF-8.


def _title(inputs: list[str]) -> str:
    name = posixpath.basename(inputs[0].rstrip("/")) or inputs[0]
    return name + (f" and {len(inputs) - 1:,} more" if len(inputs) > 1 else "")


def _settings(job: Mapping[str, Any]) -> dict[str, str]:
    def as_text(value: Any) -> str:
        if not isinstance(value, list):
            return value if isinstance(value, str) else json.dumps(value)
        more = len(value) - _SHOWN_VALUES
        return ", ".join(map(str, value[:_SHOWN_VALUES])) + f" and {more:,} more" * (more > 0)

    return {key: as_text(value) for key, value in job.items() if value not in (None, [])}


@cache
def _template(extension: Extension) -> jinja2.Template:
    """The page's template, with the styles, the scripts and their hashes filled in."""
    packages = __package__, extension.package
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(it, "page") for it in packages]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "counted": counted}
    own, added = (package_files(it) / "page" for it in packages)
    styles = [*((own, it) for it in _STYLES), *((added, it) for it in extension.styles)]
    scripts = [*((own, it) for it in _SCRIPTS), *((added, it) for it in extension.scripts)]
    for kind, parts in ("css", styles), ("js", [*scripts, (own, "start")]):
        text = "\n".join((folder / f"{name}.{kind}").read_text("utf-8") for folder, name in parts)
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        environment.globals |= {kind: text, f"{kind}_hash": f"sha256-{digest}"}
    return environment.get_template(extension.template)
