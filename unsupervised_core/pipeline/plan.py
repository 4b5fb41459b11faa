"""Check a job against its input and its store. This writes nothing."""

from dataclasses import replace

from unsupervised_core import encoders, modalities, sources
from unsupervised_core.clustering.names.vocabulary import read_vocabulary
from unsupervised_core.context import Plan
from unsupervised_core.errors import InputError
from unsupervised_core.ingest.records import Listing
from unsupervised_core.job import Job
from unsupervised_core.modalities.items import ItemSample
from unsupervised_core.pipeline.advice import advise_distilling
from unsupervised_core.pipeline.temporary_folders import check_not_temporary
from unsupervised_core.store.commits import head
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Features, read_manifest
from unsupervised_core.store.workspace import check_location
from unsupervised_core.types import Progress, no_progress


def make_plan(job: Job, progress: Progress = no_progress) -> Plan:
    """List the input, detect its columns, and choose the encoder and the metric."""
    check_not_temporary(job.out)
    files = Files.at(job.out)
    check_location(files)
    commit = head(files)
    previous = read_manifest(files, commit.run) if commit else None
    last = previous.features if previous else None

    dataset = sources.open_inputs(job)
    job = job.for_workers()
    unchanged = _unchanged(files, Plan(job, dataset, last, previous)) if last else ()
    layout = sources.detect(
        dataset, job, last.layout if last else None, modalities.plugins(), unchanged
    )
    if last and last.layout != layout:
        if job.append:
            raise InputError(
                f"The items in {job.out} were read from other columns than this job's, so "
                "--append cannot keep them. Use the same columns, or another --out."
            )
        last = None
    sample = ItemSample(dataset, layout, job)
    encoder = encoders.choose(job, layout, sample, last.encoder if last else None, progress)
    same_encoder = last is not None and last.encoder.fingerprint == encoder.fingerprint
    features = Features(
        layout=layout,
        encoder=encoder,
        # The length of a learned code matters, so the cosine would lose information.
        metric=job.metric or (encoder.metric if job.reduce == "none" else "euclidean"),
        encoder_arrays=last.encoder_arrays if last and same_encoder else None,
    )
    if last and not (job.refit or encoder.settings.get("raw_text")):
        features = replace(features, preparation=last.preparation)
    words = None if job.vocabulary is None else read_vocabulary(features, job.vocabulary)
    return Plan(job, dataset, features, previous, commit, words)


def _unchanged(files: Files, plan: Plan) -> set[str]:
    """The partitions that the last run has read, and that tell nothing new about the columns."""
    typed = {it.name for it in plan.dataset.partitions if it.shares_schema}
    file = plan.previous.section(Listing).partitions if plan.previous and typed else None
    if not file:
        return set()
    from unsupervised_core.ingest.listing import stamp_partitions  # It imports Dask.

    recorded = set(files.read_table(file, ["stamp"])["stamp"].to_pylist())
    return typed & {name for name, stamp in stamp_partitions(plan).items() if stamp in recorded}


def describe(plan: Plan) -> list[str]:
    """Say what was detected, a sentence a line."""
    job, features = plan.job, plan.features
    reduced = "" if job.reduce == "none" else f", reduced by {job.reduce}"
    lines = [
        *features.layout.notes,
        f"Features: {features.encoder.description}{reduced}; {features.metric} distance.",
        *advise_distilling(plan),
    ]
    if plan.previous:
        lines.append(f"Building on run {plan.previous.run}.")
    return lines
