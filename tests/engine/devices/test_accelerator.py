"""The heavy steps in PyTorch, on the CPU, against plain NumPy and the CPU's kernels."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import unsupervised_core as uc
from tests import needs
from tests.brute_force import check_graph, mixture
from tests.command import Command
from unsupervised_core.clustering.kernels.centroids import Centroids, winners
from unsupervised_core.clustering.kernels.lloyd import cluster_stats
from unsupervised_core.engine.devices import Candidates, Device, using

pytestmark = pytest.mark.slow

DEVICE = Device("torch-cpu")
hard_rows = given(
    seed=st.integers(0, 1000),
    dims=st.sampled_from([1, 3, 33, 200]),
    count=st.sampled_from([1, 17, 130]),
    offset=st.sampled_from([0, 1e6]),
    scale=st.sampled_from([1, 1e-25, 1e20]),
    outlier=st.sampled_from([1, 1e3, 1e9]),
    dtype=st.sampled_from([np.float32, np.float64]),
)


def rows_and_vectors(seed, dims, count, offset, scale, outlier, dtype):
    points = np.random.default_rng(seed).normal(size=(400 + count, dims))
    points[[0, -1][: 1 + seed % 2]] *= outlier
    return np.split(((points + offset) * scale).astype(dtype), [400])


@hard_rows
def test_no_other_centroid_is_nearer_than_the_bound(accelerator, **shape):
    rows, vectors = rows_and_vectors(**shape)
    penalties = np.arange(len(vectors)) % 3 * shape["scale"] ** 2 / 2
    labels, bounds = accelerator.nearest(rows, vectors, vectors[0], penalties)
    scores = cdist(rows, vectors, "sqeuclidean") + penalties
    scores[np.arange(len(rows)), labels] = np.inf
    assert (bounds <= scores.min(axis=1)).all()


def test_the_bound_settles_nearly_every_ordinary_row(accelerator):
    rows = mixture(2000, 64)
    labels, bounds = accelerator.nearest(rows, rows[:100], rows.mean(axis=0), np.zeros(100))
    assert (np.square(rows - rows[labels]).sum(axis=1) < bounds).mean() > 0.9


@hard_rows
def test_winners_and_sums_are_the_cpus(torch, **shape):
    rows, vectors = rows_and_vectors(**shape)
    centroids = Centroids(vectors, "euclidean")
    (labels, squares), stats = winners(rows, centroids), cluster_stats(rows, centroids)
    with using(DEVICE):
        found, summed = winners(rows, centroids), cluster_stats(rows, centroids)
    assert found[0].tolist() == labels.tolist()
    np.testing.assert_allclose(found[1], squares, rtol=1e-6)
    shifts = np.zeros(vectors.shape)
    np.add.at(shifts, labels, rows.astype(np.float64) - vectors[labels])
    assert (np.abs(summed.shifts - shifts) <= 1e-5 * np.sqrt(stats.errors)[:, None]).all()
    assert (np.abs(summed.far_gains - stats.far_gains) <= 1e-5 * stats.errors).all()


def test_the_order_of_the_rows_changes_no_bit_of_a_sum(accelerator):
    rows, labels = mixture(3000, 20), np.arange(3000, dtype=np.int32) % 5
    order, squares = np.random.default_rng(0).permutation(3000), np.full(3000, 4096.0)
    plain = accelerator.sums(rows, labels, squares, rows[:5], rows[5:10])
    shuffled = accelerator.sums(rows[order], labels[order], squares, rows[:5], rows[5:10])
    assert all(map(np.array_equal, plain, shuffled))


@given(
    sizes=st.lists(st.sampled_from([0, 1, 5, 90]), min_size=3, max_size=9).filter(any),
    nprobe=st.integers(1, 3),
    k=st.sampled_from([1, 12]),
)
def test_top_k_is_that_of_brute_force_in_uneven_cells(accelerator, sizes, nprobe, k):
    random, starts = np.random.default_rng(sum(sizes)), np.cumsum([0, *sizes])
    codes = random.integers(-90, 91, (starts[-1], 24), np.int8)
    queries, offsets = (
        random.integers(0, 181, (70, 24), np.uint8),
        random.integers(99, size=len(codes)),
    )
    probes = np.argsort(random.random((70, len(sizes))) * np.arange(1, len(sizes) + 1))[:, :nprobe]
    candidates = Candidates(codes, np.full(len(codes), -2.0), offsets, starts)
    scores, numbers = accelerator.top_k(queries, 90, candidates, k, probes)

    true = offsets - 2 * (queries - 90.0) @ codes.T
    true[(np.repeat(np.arange(len(sizes)), sizes)[:, None] != probes[:, None]).all(axis=2)] = np.inf
    true = np.hstack([true, np.full((70, k), np.inf)])
    assert scores.tolist() == np.sort(true)[:, :k].tolist()
    assert (np.take_along_axis(true, numbers, 1) == scores)[np.isfinite(scores)].all()


@pytest.mark.parametrize(
    "message", ["CUDA out of memory. Tried to allocate 2 GiB", "MPS backend out of memory (MPS"]
)
def test_a_batch_is_halved_until_it_fits(accelerator, message):
    def step(batch, where):
        if batch.stop - batch.start > 30:
            raise RuntimeError(message)
        return batch.start, batch.stop

    assert accelerator.in_batches(step, 110, 100) == [
        (it, min(it + 25, 110)) for it in range(0, 110, 25)
    ]


def test_a_full_card_leaves_the_work_to_the_cpu_and_other_errors_stay(accelerator, torch):
    def step(batch, where):
        if where is accelerator.device:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return batch

    assert accelerator.in_batches(step, 10, 8) == [slice(0, 8), slice(8, 10)]
    with pytest.raises(RuntimeError, match="must match the size"):
        accelerator.in_batches(lambda *_: torch.ones(2) + torch.ones(3), 10, 8)


def test_running_out_of_memory_changes_no_result(torch, monkeypatch):
    X, product, refused = mixture(1500, 32), torch.addmm, []

    def small(offsets, rows, *more, **options):
        if len(rows) > 100:
            refused.append(len(rows))
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return product(offsets, rows, *more, **options)

    model = uc.KMeans(5, n_init=1, random_state=0, device="torch-cpu")
    expected = model.fit(X).cluster_centers_
    monkeypatch.setattr(torch, "addmm", small)
    assert model.fit(X).cluster_centers_.tolist() == expected.tolist()
    assert refused[:4] == [1500, 750, 375, 187]


def test_a_device_that_computes_wrongly_fails_its_check(accelerator, torch, monkeypatch):
    accelerator.check()
    product, errors = torch.bmm, iter([1])
    monkeypatch.setattr(torch, "bmm", lambda *it: product(*it) + 50 * next(errors, 0))
    with pytest.raises(RuntimeError, match="differ from the CPU's"):
        accelerator.check()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("estimator", [uc.KMeans, uc.CompetitiveLearning])
def test_an_estimator_reaches_the_cpus_inertia(steps, estimator, metric):
    X, settings = mixture(3000, 48), {"metric": metric, "n_init": 1, "random_state": 0}
    plain = estimator(20, device="cpu", **settings).fit(X)
    assert (plain.device_, steps) == ("cpu", {})
    model = estimator(20, device="torch-cpu", **settings).fit(X)
    assert (model.device_, set(steps)) == ("torch-cpu", {"nearest", "sums", "top_k"})
    assert model.inertia_ == pytest.approx(plain.inertia_, rel=0.002)
    assert model.predict(X).tolist() == model.set_params(device="cpu").predict(X).tolist()


@pytest.mark.parametrize("tightness", [1, 1e-3])
def test_the_graph_reaches_its_recall_even_where_codes_are_too_coarse(steps, tightness):
    X = mixture(8000, 32)
    X[:3000] = X[:30].repeat(100, axis=0) + tightness * X[:3000]
    index = uc.NeighborIndex(device="torch-cpu").fit(X)
    steps.clear()
    distances, positions = index.kneighbors()
    assert steps["top_k"]
    assert check_graph(X, distances, positions) >= 0.95
    assert (positions == uc.NeighborIndex(device="cpu").fit(X).kneighbors()[1]).mean() > 0.999


INTERPRETED = """
import numpy as np, torch
from unsupervised_core.engine.devices.accelerator import Accelerator
from unsupervised_core.engine.devices.fused import two_least

random = np.random.default_rng(0)
for n, k, d in [(1, 1, 1), (130, 128, 32), (129, 300, 70)]:
    rows, centroids = (random.integers(-9, 9, it).astype(np.float16) for it in [(n, d), (k, d)])
    offsets = random.integers(99, size=k).astype(np.float32)
    labels, seconds = two_least(*map(torch.tensor, (rows, centroids, offsets)))
    scores = np.c_[offsets - 2 * rows.astype(float) @ centroids.T, np.full(n, np.inf)]
    assert labels.tolist() == scores.argmin(axis=1).tolist()
    assert seconds.tolist() == np.sort(scores)[:, 1].tolist()
Accelerator(torch.device("cpu"), is_fused=True).check()
"""


def test_tritons_interpreter_finds_the_two_least_scores(tmp_path):
    needs.library("triton")
    env = {"TRITON_INTERPRET": "1"}
    Command("-c", INTERPRETED, program=sys.executable, cwd=tmp_path, env=env).finish()


def test_the_kernel_compiles_for_a_card_within_its_shared_memory(tmp_path, monkeypatch):
    triton = needs.library("triton")
    from triton.backends.compiler import GPUTarget

    from unsupervised_core.engine.devices import fused

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    types = ["*fp16", "*fp16", "*fp32", "*i32", "*fp32", *["i32"] * 3, *["constexpr"] * 3]
    aligned = {(it,): [["tt.divisibility", 16]] for it in (0, 1, 2, 3, 4, 6, 7)}
    signature = dict(zip(fused.kernel.arg_names, types, strict=True))
    source = triton.compiler.ASTSource(fused.kernel, signature, fused.BLOCKS, aligned)
    compiled = triton.compile(source, GPUTarget("cuda", 90, 32), fused.OPTIONS)
    assert "mma" in compiled.asm["ptx"]  # the tensor cores' instruction
    assert compiled.metadata.shared <= 64 << 10
