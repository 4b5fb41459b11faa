"""Runs the heavy steps on a GPU, through PyTorch.

| Module | Job |
|---|---|
| `selection` | What a machine has, and which device the running code may use |
| `routing` | Choosing a device for a job, and sending its heavy tasks to the GPU workers |
| `accelerator` | The interface for kernels: nearest centroids, sums, and top-k within cells |
| `fused` | The nearest centroids as one Triton kernel |
| `network` | A model in half precision, for encoders |

A kernel asks `accelerator_for` its rows, and does without if there is none. No record or
fingerprint names a device. Only the last three modules import PyTorch.
"""

from unsupervised_core.engine.devices.selection import (
    Candidates,
    Device,
    accelerator_for,
    current,
    using,
)

__all__ = ["Candidates", "Device", "accelerator_for", "current", "using"]
