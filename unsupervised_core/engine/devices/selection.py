"""What a machine has, and which device the running code may use."""

from __future__ import annotations

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from unsupervised_core.errors import InputError
from unsupervised_core.extras import install_command

if TYPE_CHECKING:
    from unsupervised_core.engine.devices.accelerator import Accelerator
    from unsupervised_core.types import Floats, Integers, Reals

GPU = "GPU"  # the Dask resource that a worker declares
_MIN_ROWS = 256  # Fewer take a core less time than the trip to a GPU does.


@dataclass(frozen=True)
class Device:
    """A device that is known to work. Tasks carry it to the workers."""

    name: str  # cuda, mps or torch-cpu
    half: bool = False  # whether models may run in half precision


class Candidates(NamedTuple):
    """What `Accelerator.top_k` searches. A query's score is `offset + scale * product`."""

    codes: Reals  # (m, d) in int8, cell by cell
    scales: Floats  # (m,)
    offsets: Floats  # (m,)
    starts: Integers | None = None  # (cells + 1,), unless there is only one


_current: ContextVar[Device | None] = ContextVar("device", default=None)
current = _current.get


@contextmanager
def using(device: Device | None) -> Iterator[None]:
    """Let the kernels and encoders within use a device. None stands for the CPU."""
    token = _current.set(device)
    try:
        yield
    finally:
        _current.reset(token)


def accelerator_for(rows: int, dtype: Any = "float32") -> Accelerator | None:
    """The current device, unless so many rows of this type are better left to the CPU."""
    device = current()
    if device is None or rows < _MIN_ROWS or (device.name == "mps" and dtype == "float64"):
        return None
    return open_device(device.name)


@cache
def open_device(name: str) -> Accelerator:
    """Start a device in this process. An `InputError` gives the cause if it does not work."""
    if cause := why_missing(name):
        raise InputError(cause)
    try:
        from unsupervised_core.engine.devices.accelerator import Accelerator

        return Accelerator.checked(name.removeprefix("torch-"))
    except Exception as error:  # of a driver, a build without this card, or a full memory
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise InputError(f"PyTorch cannot use it ({cause})") from error


def resolve(wanted: str) -> str:
    """For `auto`, the kind of GPU that this machine could have."""
    return wanted if wanted != "auto" else "mps" if sys.platform == "darwin" else "cuda"


def check_present(wanted: str) -> None:
    """Refuse a device that this machine lacks."""
    if wanted not in ("auto", "cpu") and (cause := why_missing(wanted)):
        raise unavailable(wanted, cause)


def unavailable(wanted: str, cause: object) -> InputError:
    return InputError(f"--device {wanted} is not available: {cause}. Or give --device cpu.")


@cache
def why_missing(name: str) -> str | None:
    """Why this machine lacks a device, as far as that shows without importing PyTorch."""
    if name == "mps" and (sys.platform, platform.machine()) != ("darwin", "arm64"):
        return "it needs a Mac with Apple silicon. Use one"
    if name == "cuda" and not _driver():
        return "the machine has no NVIDIA driver. Install one, or pass the GPU to the container"
    if not (find_spec("torch") and find_spec("transformers")):
        return f"it needs the extra gpu. Install it with: {install_command('gpu')}"
    if name == "cuda" and _torch_version().endswith("+cpu"):
        return "this PyTorch is the build for CPUs. Install the build for CUDA"
    if name == "cuda" and not _visible_cards():
        return "the NVIDIA driver shows no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES"
    return None


def card_environments(wanted: str) -> list[dict[str, str]]:
    """For each of this machine's cards, the variables with which a process sees only that one.

    It may start the CUDA driver, which a process that is forked afterwards cannot use.
    """
    if wanted == "cpu" or why_missing(name := resolve(wanted)):
        return []
    return [{"CUDA_VISIBLE_DEVICES": it} for it in _visible_cards()] if name == "cuda" else [{}]


def _torch_version() -> str:
    return next((it.version for it in distributions(name="torch")), "")


def _driver() -> Any:
    try:
        return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None


def _visible_cards() -> list[str]:
    driver, count = _driver(), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.pointer(count)):
        return []
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    cards = listed.split(",") if listed else map(str, range(count.value))
    return [it.strip() for it in cards][: count.value]
