"""Put a run's tables, the template, the styles and the scripts into one HTML file."""

import base64
import hashlib
import json
import posixpath
from collections.abc import Mapping
from functools import cache
from importlib.resources import files as package_files
from typing import Any

import jinja2
import pyarrow as pa

from unsupervised_core.report import material as limits
from unsupervised_core.report import payload
from unsupervised_core.report.labelling import Labelling
from unsupervised_core.report.material import Material
from unsupervised_core.report.wording import counted, label_facts, split_facts
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest

MOST_BYTES = 28_000_000  # Texts are cut shorter until the data fits.
STYLES = ("theme", "frame", "items", "map", "tables")
# They share one scope, and each uses those before it.
SCRIPTS = (
    *("elements", "data", "labels", "colours", "items", "charts"),
    *("grid", "camera", "painter", "map", "panel"),
    *("clusters", "changes", "findings", "gaps", "start"),
)
NOUNS = {"text": "text", "image": "image", "table": "row", "vector": "vector"}
_CLUSTER_COLUMNS = [
    *("cluster", "name", "size", "inertia"),
    *("exemplars", "borderline", "borderline_clusters", "nearest"),
]
_LEAST_LENGTH = 6
_SHOWN_VALUES = 5  # of a setting that is a list


def render(files: Files, manifest: Manifest, material: Material) -> bytes:
    def table(name: str, columns: list[str] | None = None) -> pa.Table:
        return pa.concat_tables(files.read_table(it, columns) for it in manifest.tables[name])

    features, counts, rows = manifest.features, manifest.counts, payload.Rows(material)
    clusters, changes = limits.listed(table("clusters", _CLUSTER_COLUMNS)), table("changes")
    is_first = material.first_new_key == 0 and counts.items_new > 0
    changed = payload.changes(changes.slice(0, 0 if is_first else None))
    labelling = Labelling.read(files, manifest, rows.table["key"].combine_chunks())
    labels_in = labelling.by_cluster(clusters["cluster"].to_pylist()) if labelling else {}
    numbers = {
        "noun": NOUNS[features.layout.kind],
        "total": counts.items,
        "newItems": counts.items_new,
        "isFirst": is_first,
        "ids": features.layout.ids,
        "columns": [it[: limits.CELL_LENGTH] for it in limits.shown_columns(features.layout)],
        "shown": {"outliers": limits.OUTLIERS, "arrivals": limits.ARRIVALS},
        "map": payload.points(material, rows),
        "changes": changed,
        "history": payload.history(
            table("sizes"), {*clusters["cluster"].to_pylist(), *changed["cluster"]}
        ),
        "duplicates": payload.duplicates(material, rows),
        "trials": [[it.clusters, it.score] for it in manifest.clustering.trials],
        "chosen": manifest.clustering.chosen,
    }
    length = limits.TEXT_LENGTH
    while True:
        texts = {
            "items": payload.items(material, rows, length),
            "clusters": payload.clusters(clusters, rows, features.metric, length) | labels_in,
            "labels": labelling.payload(rows, length) if labelling else None,
            "rejects": payload.rejects(material, length),
            "ended": payload.ended(material, length),
        }
        data = _as_script(numbers | texts)
        if len(_encoded(data)) <= MOST_BYTES or length <= _LEAST_LENGTH:
            break
        length //= 2

    mapped = rows.table.slice(0, len(material.points))
    events = changes["event"].value_counts().to_pylist()
    html = _template().render(
        manifest=manifest,
        title=_title(manifest.job["inputs"]),
        noun=numbers["noun"],
        is_first=is_first,
        mapped=len(mapped),
        mapped_clusters=len(mapped["cluster"].unique()),
        listed_clusters=len(clusters),
        shown_groups=len(material.duplicates["duplicate_group"].unique()),
        has_outliers=mapped["outlier_score"].null_count < len(mapped),
        events={it["values"]: it["counts"] for it in events},
        labelling=labelling,
        label_facts=label_facts(manifest.work),
        split_facts=split_facts(manifest.work.splits, manifest.run),
        lists_unlabelled=0 in labels_in.get("labels", ()),
        shown_second_looks=limits.SECOND_LOOKS,
        settings=_settings(manifest.job),
        data=data,
        **_assets(),
    )
    return _encoded(html)


def _as_script(value: Any) -> str:
    """JSON in which no text can end its element or open a comment."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")  # A path may hold bytes that are not UTF-8.


def _title(inputs: list[str]) -> str:
    name = posixpath.basename(inputs[0].rstrip("/")) or inputs[0]
    return name + (f" and {len(inputs) - 1:,} more" if len(inputs) > 1 else "")


def _settings(job: Mapping[str, Any]) -> dict[str, str]:
    def spelled(value: Any) -> str:
        if not isinstance(value, list):
            return value if isinstance(value, str) else json.dumps(value)
        more = len(value) - _SHOWN_VALUES
        return ", ".join(map(str, value[:_SHOWN_VALUES])) + f" and {more:,} more" * (more > 0)

    return {key: spelled(value) for key, value in job.items() if value not in (None, [])}


@cache
def _assets() -> dict[str, str]:
    """The styles and scripts, and the hashes by which the page's policy admits only them."""
    folder = package_files(__package__) / "page"
    assets: dict[str, str] = {}
    for kind, names in (("css", STYLES), ("js", SCRIPTS)):
        text = "\n".join((folder / f"{name}.{kind}").read_text("utf-8") for name in names)
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        assets |= {kind: text, f"{kind}_hash": f"sha256-{digest}"}
    return assets


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": "{:,}".format,
        "counted": counted,
        "figure": "{:.3g}".format,
    }
    return environment.get_template("page.html")
