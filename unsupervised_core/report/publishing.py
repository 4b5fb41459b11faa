"""Render a run's page, into the store or as a local file. A stored page needs no Dask."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from unsupervised_core.report.document import render
from unsupervised_core.report.labelling import second_look
from unsupervised_core.report.material import Material
from unsupervised_core.store import seals
from unsupervised_core.store.commits import Commit
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.outfile import PAGES, checked_target, page_cache, replacing


def write_page(files: Files, manifest: Manifest) -> Manifest:
    """Write the page of a run that is about to commit."""
    if manifest.page is None:
        return manifest
    html = _rendered(files, manifest, Material.read(files, manifest.page))
    sealed = bytearray(html + f"<!-- {seals.BLANK} -->\n".encode())
    written = files.write_sealed(f"runs/{manifest.run}/report.html", sealed)
    return replace(manifest, page=replace(manifest.page, html=written))


def export_report(files: Files, manifest: Manifest, commit: Commit, to: str | None) -> Path:
    """Give a committed run's page as a local file, with the commit's cluster names and labels."""
    tables = {**manifest.tables, "clusters": commit.tables["clusters"]}
    work = replace(commit.work, forgotten=manifest.work.forgotten)  # The page does not show it.
    page, newest = manifest.page, replace(manifest, tables=tables, work=work)
    stored = page.html if page and newest == manifest else None
    if to is None and stored and files.is_local and files.exists(stored.path):
        files.read_sealed(stored.path)
        return Path(files.url(stored.path))
    target = _cached(manifest) if to is None else checked_target(files, manifest, to, PAGES)
    material = Material.read(files, page) if page else _gathered_here(files, manifest)
    html = _rendered(files, newest, material)
    with replacing(target) as partial:
        partial.write_bytes(html)
    return target


def _rendered(files: Files, manifest: Manifest, material: Material) -> bytes:
    """The labels for a second look may be of items that the run did not gather."""
    keys = second_look(files, manifest.work)["key"].to_numpy()
    if len(lacking := np.setdiff1d(keys, material.items["key"].to_numpy())):
        from unsupervised_core.report.tasks import with_items

        material = with_items(files, manifest, material, lacking)
    return render(files, manifest, material)


def _cached(manifest: Manifest) -> Path:
    folder = page_cache()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # A page shows the data itself.
    return folder / f"{Path(manifest.run).name}.html"


def _gathered_here(files: Files, manifest: Manifest) -> Material:
    """Do what a run with --no-report left out, in this process, and leave the store as it is."""
    from unsupervised_core.projection.stage import Commission, plan_map
    from unsupervised_core.report.tasks import Earlier, gather

    job, counts = manifest.job, manifest.counts
    commission = Commission(files, manifest.features, counts.clusters, job["map_dims"], job["seed"])
    sketch = plan_map(commission, manifest.segments, manifest.tables["items"])
    material, _ = gather(files, manifest, sketch, Earlier(_first_new_key(files, manifest)))
    gathered: Material = material.compute(scheduler="threads")
    return gathered


def _first_new_key(files: Files, manifest: Manifest) -> int:
    """The new items are those with the greatest keys."""
    counts = manifest.counts
    if counts.items_new in (0, counts.items):
        return 0 if counts.items_new else manifest.next_key
    newest = np.empty(0, np.int64)
    for file in manifest.tables["items"]:
        keys = files.read_table(file, ["key"])["key"].to_numpy()
        newest = np.sort(np.concatenate([newest, keys]))[-counts.items_new :]
    return int(newest[0])
