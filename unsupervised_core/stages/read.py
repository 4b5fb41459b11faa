"""Read the input once, into batches in the run's scratch folder."""

from dataclasses import dataclass, replace

from unsupervised_core import sources
from unsupervised_core.blocks.tasks import call, share
from unsupervised_core.job import Job
from unsupervised_core.stages.context import Context, Draft
from unsupervised_core.stages.memory import check_memory, least_rows
from unsupervised_core.stages.tasks import compute
from unsupervised_core.store.rejects import write_rejects
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Layout, StoredFile


@dataclass(frozen=True)
class Staged:
    batches: tuple[StoredFile, ...]
    rejects: tuple[StoredFile, ...]


def read(context: Context, draft: Draft) -> Draft:
    check_memory(context.plan, least_rows(context.plan))
    job, layout = context.plan.job, draft.features.layout
    pieces = sources.split(list(context.plan.inputs), layout, job)
    shared = [share(record) for record in (context.space, layout, job)]
    staged: list[Staged] = compute(
        [call(stage_piece, *shared, piece, number) for number, piece in enumerate(pieces)],
        [piece.size for piece in pieces],
        context.progress,
        "Reading",
        unit="bytes",
    )
    batches = tuple(file for piece in staged for file in piece.batches)
    rejects = tuple(file for piece in staged for file in piece.rejects)
    rows_in = sum(file.rows for file in batches + rejects)
    return replace(
        draft, batches=batches, rejects=rejects, counts=replace(draft.counts, rows_in=rows_in)
    )


def stage_piece(
    space: Workspace, layout: Layout, job: Job, piece: sources.Piece, number: int
) -> Staged:
    batches: list[StoredFile] = []
    rejects: list[StoredFile] = []
    for count, batch in enumerate(sources.read(piece, layout, job)):
        name = f"read-{number:05d}-{count:05d}.parquet"
        if len(batch.items):
            batches.append(space.files.write_table(space.scratch(name), batch.items))
        rejects += write_rejects(space.files, space.own(f"rejects/{name}"), batch.rejects)
    return Staged(tuple(batches), tuple(rejects))
