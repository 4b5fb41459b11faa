"""Choose the device for a job, and send its heavy tasks there.

On a cluster, those tasks go to the workers that declare the resource `GPU`, one for each card. Each
task spreads the rest of its work, such as decoding, over threads of its own.
"""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import dask
from dask.base import get_scheduler
from dask.delayed import Delayed
from dask.system import CPU_COUNT
from dask.utils import funcname

from unsupervised_core.engine.devices import selection
from unsupervised_core.engine.devices.selection import GPU, Device, using
from unsupervised_core.engine.tasks import call
from unsupervised_core.errors import InputError
from unsupervised_core.numerics.threads import threads

# The tasks of a worker's threads take turns on its card, so that one reads while another computes.
_SHARE_OF_CARD = 1 / 8
_TASK_THREADS = min(CPU_COUNT, 8)  # Each may hold a decoded photo.
_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Placement:
    device: Device
    is_routed: bool  # Only the workers that declare a GPU have the device.


_placement: ContextVar[_Placement | None] = ContextVar("placement", default=None)


@contextmanager
def placed(
    wanted: str,
    scheduler: Any = None,
    *,
    half: bool = False,
    say: Callable[[str], None] | None = None,
) -> Iterator[str]:
    """Use a device in a block, on the `Executor`'s scheduler. Yield the name of the one in use.

    `auto` does without a device that fails its check, and any other choice raises an `InputError`.
    """
    client: Any = getattr(get_scheduler(scheduler=scheduler), "__self__", None)
    is_remote, placement = hasattr(client, "persist"), None
    try:
        found, is_routed = _on_workers(client, wanted) if is_remote else (_here(wanted), False)
    except InputError as cause:
        if wanted != "auto":
            raise selection.unavailable(wanted, cause) from None
        (say or _LOG.warning)(f"Device: the CPU. The GPU is not available: {cause}.")
        found, is_routed = [], False
    if found:
        name = found[0][0]
        placement = _Placement(Device(name, half and name != "torch-cpu"), is_routed)
        cards = ", ".join(f"{n} x {it}" if n > 1 else it for (_, it), n in Counter(found).items())
        precision = ", with models in half precision" if placement.device.half else ""
        (say or _LOG.info)(f"Device: {cards}{precision}.")
    token = _placement.set(placement)
    try:
        with using(placement.device if placement and not is_remote else None):
            yield placement.device.name if placement else "cpu"
    finally:
        _placement.reset(token)


def _here(wanted: str) -> list[tuple[str, str]]:
    if wanted == "cpu" or (wanted == "auto" and selection.why_missing(selection.resolve(wanted))):
        return []
    return [_open(wanted)]


def _on_workers(client: Any, wanted: str) -> tuple[list[tuple[str, str]], bool]:
    """Open the device on each worker that should have one, and say whether others lack it."""
    workers = {} if wanted == "cpu" else client.scheduler_info(n_workers=-1)["workers"]
    declared = [address for address, it in workers.items() if it["resources"].get(GPU)]
    if not declared and wanted in ("auto", "cpu"):
        return [], False
    if not declared and wanted != "torch-cpu":
        raise InputError(f"no worker declares a GPU. Start one for each, with --resources {GPU}=1")
    answers = client.run(_open, wanted, workers=declared or None, on_error="return")
    for address, answer in answers.items():
        if isinstance(answer, Exception):
            raise InputError(f"on the worker {address}, {answer}")
    return [tuple(it) for it in answers.values()], bool(declared)


def _open(wanted: str) -> tuple[str, str]:
    name = selection.resolve(wanted)
    return name, selection.open_device(name).description


def is_placed() -> bool:
    """Whether `device_call` reaches a device."""
    return _placement.get() is not None


def device_call(function: Callable[..., Any], *arguments: Any) -> Delayed:
    """As `call`, for a task whose kernels or encoder should use the device, if there is one."""
    with routed():
        return call(on_device(function), *arguments)


def routed() -> AbstractContextManager[Any]:
    """Restrict the tasks that are made in a block to the workers that have the device."""
    it = _placement.get()
    return dask.annotate(resources={GPU: _SHARE_OF_CARD}) if it and it.is_routed else nullcontext()


def on_device(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a task's function use the device."""
    placement = _placement.get()
    return _OnDevice(function, placement) if placement else function


@dataclass(frozen=True)
class _OnDevice:
    function: Callable[..., Any]
    placement: _Placement

    @property
    def __name__(self) -> str:
        return funcname(self.function)

    def __call__(self, *arguments: Any) -> Any:
        is_routed = self.placement.is_routed
        # Dask may drop a restriction when it fuses the tasks of a lazy array.
        if is_routed and not _declares_gpu():
            return self.function(*arguments)
        with using(self.placement.device), threads(_TASK_THREADS if is_routed else 1):
            return self.function(*arguments)


def _declares_gpu() -> bool:
    with suppress(KeyError, ValueError):  # outside a worker
        return GPU in sys.modules["distributed"].get_worker().state.total_resources
    return False
