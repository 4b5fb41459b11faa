"""Replace the encoder's vectors with a learned code, if the job asks for one."""

from dataclasses import replace
from functools import partial
from hashlib import blake2b

from unsupervised_core.context import Context, Draft
from unsupervised_core.engine.executor import compute
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.features.arrays import stored_array
from unsupervised_core.features.codes.kernels.codec import Codec
from unsupervised_core.features.codes.kernels.reducers import REDUCERS
from unsupervised_core.features.codes.tasks import learn
from unsupervised_core.store.arrays import read_arrays, write_arrays
from unsupervised_core.store.manifest import Reduction
from unsupervised_core.store.vectors import to_column, to_matrix
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import StoredFile

DEFAULT_DIMS = {"autoencoder": 32, "pca": 32, "rbm": 128}


def reduce(context: Context, draft: Draft) -> Draft:
    space = context.space
    encoded = [segment.encoded for segment in draft.segments]
    reduction, features = None, encoded
    if context.plan.job.reduce != "none":
        reduction = _kept(context, draft) or _fit(context, draft)
        codec = share(Codec.from_arrays(read_arrays(space.files, reduction.arrays)))
        features = compute(
            [call(_write_codes, space, codec, file, reduction.fingerprint) for file in encoded],
            [file.rows for file in encoded],
            context.progress,
            "Applying the code",
        )
    return replace(
        draft,
        features=replace(draft.features, reduction=reduction),
        segments=tuple(
            replace(segment, features=file)
            for segment, file in zip(draft.segments, features, strict=True)
        ),
    )


def _kept(context: Context, draft: Draft) -> Reduction | None:
    """The last run's code. It stays fixed, so that old and new items remain comparable."""
    plan = context.plan
    before = plan.previous.features if plan.previous else None
    same = before and before.encoded_fingerprint == draft.features.encoded_fingerprint
    last = before.reduction if before and same else None
    if last and not plan.job.refit and last.method == plan.job.reduce:
        return last if plan.job.dims in (None, last.dims) else None
    return None


def _fit(context: Context, draft: Draft) -> Reduction:
    job, space, features = context.plan.job, context.space, draft.features
    X = stored_array(space.files, [it.encoded for it in draft.segments], features.encoded_dims)
    dims = job.dims or DEFAULT_DIMS[job.reduce]
    if not job.dims and job.reduce != "rbm":
        dims = min(dims, len(X), (features.encoded_dims + 1) // 2)
    step = f"Training {job.reduce}"
    context.progress(step, 0, len(X))
    arrays = learn(X, job.seed, partial(REDUCERS[job.reduce], dims=dims, seed=job.seed)).to_arrays()
    context.progress(step, len(X), len(X))

    fingerprint = blake2b(features.encoded_fingerprint.encode(), digest_size=16)
    for name, array in arrays.items():
        fingerprint.update(name.encode() + array.tobytes())
    stored = write_arrays(space.files, space.shared(f"{job.reduce}.safetensors"), arrays)
    return Reduction(job.reduce, dims, fingerprint.hexdigest(), stored)


def _write_codes(
    space: Workspace, codec: Codec, encoded: StoredFile, fingerprint: str
) -> StoredFile:
    files = space.files
    path = space.reusable(encoded.path.replace("/vectors-", f"/codes-{fingerprint}-"))
    if finished := files.leftover(path):
        return finished
    rows = files.read_table(encoded)
    vectors = to_matrix(rows["vector"])
    codes = rows.drop_columns("vector").append_column("vector", to_column(codec.encode(vectors)))
    errors = [codec.errors(vectors)]
    return files.write_table(path, codes.append_column("reconstruction_error", errors))
