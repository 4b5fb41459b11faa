"""Replace the encoder's vectors with a learned code, if the job asks for one."""

from dataclasses import replace
from functools import partial
from hashlib import blake2b

from unsupervised_core.context import Context, RunState
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.features.arrays import stored_array
from unsupervised_core.features.codes.kernels import REDUCERS, Codec
from unsupervised_core.features.codes.tasks import learn
from unsupervised_core.store.arrays import read_arrays, to_column, to_matrix, write_arrays
from unsupervised_core.store.manifest import Reduction
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import StoredFile

DEFAULT_DIMS = {"autoencoder": 32, "pca": 32, "rbm": 128}


def reduce(context: Context, state: RunState) -> RunState:
    workspace, reduction = context.workspace, None
    features = {it.encoded: it.encoded for it in state.segments}
    if context.plan.job.reduce != "none":
        reduction = _kept(context, state) or _fit(context, state)
        prefix = f"/codes-{reduction.fingerprint}-"
        features = {it.encoded: it.features for it in state.segments if prefix in it.features.path}
        new = [it.encoded for it in state.segments if it.encoded not in features]
        codec = share(Codec.from_arrays(read_arrays(workspace.files, reduction.arrays)))
        tasks = [call(_write_codes, workspace, codec, file, prefix) for file in new]
        sizes = [file.rows for file in new]
        written = Executor(context.progress).compute(tasks, "Applying the code", sizes)
        features |= dict(zip(new, written, strict=True))
    return replace(
        state,
        features=replace(state.features, reduction=reduction),
        segments=tuple(replace(it, features=features[it.encoded]) for it in state.segments),
    )


def _kept(context: Context, state: RunState) -> Reduction | None:
    """The last run's code. It stays fixed, so that old and new items remain comparable."""
    plan = context.plan
    before = plan.previous.features if plan.previous else None
    same = before and before.encoded_fingerprint == state.features.encoded_fingerprint
    last = before.reduction if before and same else None
    if last and not plan.job.refit and last.method == plan.job.reduce:
        return last if plan.job.dims in (None, last.dims) else None
    return None


def _fit(context: Context, state: RunState) -> Reduction:
    job, workspace, features = context.plan.job, context.workspace, state.features
    X = stored_array(workspace.files, [it.encoded for it in state.segments], features.encoded_dims)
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
    stored = write_arrays(
        workspace.files, workspace.shared_path(f"{job.reduce}.safetensors"), arrays
    )
    return Reduction(job.reduce, dims, fingerprint.hexdigest(), stored)


def _write_codes(
    workspace: Workspace, codec: Codec, encoded: StoredFile, prefix: str
) -> StoredFile:
    files = workspace.files
    path = workspace.content_addressed_path(encoded.path.replace("/vectors-", prefix))
    if finished := files.describe_if_intact(path):
        return finished
    rows = files.read_table(encoded)
    vectors = to_matrix(rows["vector"])
    codes = rows.drop_columns("vector").append_column("vector", to_column(codec.encode(vectors)))
    errors = [codec.errors(vectors)]
    return files.write_table(path, codes.append_column("reconstruction_error", errors))
