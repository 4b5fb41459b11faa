"""Write a commented job file for some inputs."""

import os
import textwrap
from pathlib import Path
from typing import Any

import tomlkit

from unsupervised_core import modalities, sources
from unsupervised_core.errors import InputError
from unsupervised_core.job import DISTILLED, Job
from unsupervised_core.urls import SQLITE
from unsupervised_flows.output import printable


def write_job_file(settings: dict[str, Any], path: Path) -> tuple[str, ...]:
    """Write the given and detected settings, and the others as comments. Return the notes."""
    if path.exists():
        raise InputError(f"{path} exists already. Remove it, or choose another name with --to.")
    job = Job(**{"out": path.parent / "store"} | settings)
    layout = sources.detect(sources.open_inputs(job), job, None, plugins=modalities.plugins())

    chosen = modalities.modality_of(layout).job_options()
    # Naming a column that counts the rows would switch off the check for renumbered rows.
    if layout.id_column and not layout.ids_count_rows:
        chosen["id_column"] = layout.id_column
    chosen |= job.model_dump(mode="json", include=set(settings))
    chosen["inputs"] = [_relative(path, location) for location in job.inputs]
    chosen["out"] = _relative(path, job.out)
    if job.vocabulary:
        chosen["vocabulary"] = _relative(path, job.vocabulary)
    named = chosen.get("features", "")
    if (model := named.removeprefix(DISTILLED)) and Path(model).exists():
        relative = os.path.join(".", _relative(path, model))  # noqa: PTH118
        chosen["features"] = named.removesuffix(model) + relative

    lines = [f"# Run it with: unsupervised run {printable(path.name)}"]
    lines += ["# Paths start at this file's folder, and a flag overrides a line here.", "#"]
    lines += [f"# {printable(note)}" for note in layout.notes]
    for key, field in Job.model_fields.items():
        value = chosen.get(key, field.default)
        line = f"{key} = {'...' if value is None else tomlkit.item(value).as_string()}"
        about = textwrap.indent(textwrap.fill(str(field.description), 98), "# ")
        lines += ["", about, line if key in chosen else f"# {line}"]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return layout.notes


def _relative(job_file: Path, location: str) -> str:
    """Make a relative path start at the job file's folder."""
    if location.startswith(SQLITE):
        return SQLITE + _relative(job_file, location.removeprefix(SQLITE))
    if "://" in location or Path(location).expanduser().is_absolute():
        return location
    return os.path.relpath(location, job_file.parent.resolve())
