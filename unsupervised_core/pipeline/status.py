"""A committed run in JSON values. `Results.status` and `Results.labelling` explain the keys."""

from dataclasses import asdict
from typing import Any

from unsupervised_core.clustering.records import Clustering
from unsupervised_core.duplicates.records import Findings
from unsupervised_core.labels.records import SetAside, Splits, Work
from unsupervised_core.report.records import Page
from unsupervised_core.store.commits import Commit
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest


def run_status(files: Files, commit: Commit, manifest: Manifest) -> dict[str, Any]:
    features = manifest.features
    findings, novelty = manifest.section(Findings), manifest.section(Clustering).novelty
    page = manifest.optional_section(Page)
    return {
        "run": manifest.run,
        "store": files.root,
        "commit": commit.number,
        "started": manifest.started.isoformat(timespec="seconds"),
        "finished": commit.finished.isoformat(timespec="seconds"),
        **asdict(manifest.counts),
        "duplicates": findings.duplicates,
        "duplicate_groups": findings.duplicate_groups,
        "novelty": asdict(novelty) if novelty else None,
        "report": files.url(page.html.path) if page and page.html else None,
        **labelling_status(commit),
        "changed": manifest.changed.isoformat(timespec="seconds"),
        "method": manifest.job["method"],
        "metric": features.metric,
        "features": features.encoder.name,
        "revision": features.encoder.revision,
        "reduce": features.reduction.method if features.reduction else "none",
        "dims": features.dims,
        "origin": list(features.layout.origin) or None,
        "fingerprint": features.fingerprint,
        "id_column": features.layout.id_column,
        "columns": [column.name for column in features.layout.columns],
        "notes": list(features.layout.notes),
        "seconds": dict(manifest.seconds),
        "tables": {
            name: [files.url(file.path) for file in table]
            for name, table in sorted(commit.tables.items())
        },
    }


def labelling_status(commit: Commit) -> dict[str, Any]:
    work = commit.section(Work)
    return {
        "labels": work.labels.count if work.labels else 0,
        "labels_gone": work.labels.gone if work.labels else 0,
        "predictions": _predictions(work),
        "splits": _splits(work.splits, commit.run),
    }


def _predictions(work: Work) -> dict[str, Any] | None:
    if (predictions := work.predictions) is None:
        return None
    return {
        "task": predictions.task,
        "model": predictions.model,
        "learned": predictions.learned,
        "classes": predictions.classes,
        "train_only": predictions.train_only,
        "stale": not work.is_settled,
        "accuracy": asdict(predictions.accuracy) if predictions.accuracy else None,
        "median_error": asdict(predictions.error) if predictions.error else None,
        "second_look": predictions.second_look.rows if predictions.second_look else 0,
        "problem": predictions.problem or None,
    }


def _splits(splits: Splits | None, run: str) -> dict[str, Any] | None:
    if splits is None:
        return None
    is_of_this_run = splits.run == run
    excluded = splits.newly_excluded if is_of_this_run else SetAside()
    return {
        **splits.counts,
        "ratios": list(splits.ratios),
        "leaks": splits.leaks,
        "newly_leaking": splits.newly_leaking.count if is_of_this_run else 0,
        "newly_excluded": excluded.count,
        "newly_excluded_ids": list(excluded.ids),
    }
