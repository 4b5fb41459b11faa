"""The product of rows and centroids and its argmin in one Triton kernel.

The scores stay in registers, and never go through the GPU's memory. With TRITON_INTERPRET=1 in the
environment, the kernel runs on the CPU.
"""

from typing import Any, no_type_check

import torch
import triton
import triton.language as tl

# Three stages of these blocks fit the 64 KiB of shared memory that every card has.
BLOCKS = {"ROWS": 128, "CENTROIDS": 128, "DIMS": 32}
OPTIONS = {"num_warps": 8, "num_stages": 3}


def two_least(rows: Any, centroids: Any, offsets: Any) -> tuple[Any, Any]:
    """For each row of halves, where `offset - 2 * product` is least, and its second least value."""
    # With whole blocks, one compilation serves all shapes, and the device's check has tried it.
    more_dims, more = -rows.shape[1] % BLOCKS["DIMS"], -len(centroids) % BLOCKS["CENTROIDS"]
    pad = torch.nn.functional.pad
    rows = (pad(rows, (0, more_dims)) if more_dims else rows).contiguous()
    centroids = pad(centroids, (0, more_dims, 0, more)).contiguous()
    offsets = pad(offsets, (0, more), value=torch.inf)
    labels = torch.empty(len(rows), dtype=torch.int32, device=rows.device)
    seconds = torch.empty(len(rows), dtype=torch.float32, device=rows.device)
    launch = kernel[(triton.cdiv(len(rows), BLOCKS["ROWS"]),)]
    sizes = len(rows), *centroids.shape
    with torch.cuda.device_of(rows):
        launch(rows, centroids, offsets, labels, seconds, *sizes, **BLOCKS, **OPTIONS)
    return labels, seconds


@triton.jit(do_not_specialize=["count"])
@no_type_check
def kernel(
    rows,
    centroids,
    offsets,
    labels,
    seconds,
    count,
    k,
    dims,
    ROWS: tl.constexpr,
    CENTROIDS: tl.constexpr,
    DIMS: tl.constexpr,
):
    i = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    lanes = tl.arange(0, CENTROIDS)
    best = tl.full((ROWS,), float("inf"), tl.float32)
    second = tl.full((ROWS,), float("inf"), tl.float32)
    label = tl.zeros((ROWS,), tl.int32)
    for first in range(0, k, CENTROIDS):
        j = (first + lanes).to(tl.int64)
        products = tl.zeros((ROWS, CENTROIDS), tl.float32)
        for start in range(0, dims, DIMS):
            columns = start + tl.arange(0, DIMS)
            left = tl.load(rows + i[:, None] * dims + columns[None, :], i[:, None] < count, 0.0)
            right = tl.load(centroids + j[None, :] * dims + columns[:, None])
            products = tl.dot(left, right, products)
        scores = tl.load(offsets + j)[None, :] - 2 * products
        least, lane = tl.min(scores, 1, return_indices=True)
        others = tl.min(tl.where(lanes[None, :] == lane[:, None], float("inf"), scores), 1)
        second = tl.minimum(tl.minimum(second, others), tl.maximum(best, least))
        label = tl.where(least < best, first + lane, label)
        best = tl.minimum(best, least)
    tl.store(labels + i, label, i < count)
    tl.store(seconds + i, second, i < count)
