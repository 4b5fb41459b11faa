"""The Prefect flows, the scheduler of nightly runs, and the command line.

Start at `cli.py`, which loads a subcommand from `commands/`. `unsupervised run` hands a `Run` of
`unsupervised_core.pipeline` to the flow in `flow.py`, which makes a Prefect task of each stage.
`terminal.py` prints the committed run's summary, and `artifacts.py` shows it in Prefect.
`scheduling/` runs the same flow on a cron, and `deployments.py` fits it to a work pool.
`follow_ups.py` has the other flows, and `base.py` what they all share.

Prefect takes seconds to import, so it is imported only when a flow is used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import unsupervised_core  # noqa: F401  (switches telemetry off before Prefect loads)

if TYPE_CHECKING:
    from unsupervised_flows.flow import organise
    from unsupervised_flows.follow_ups import export, predict

_MODULES = {"export": "follow_ups", "organise": "flow", "predict": "follow_ups"}
__all__ = ["export", "organise", "predict"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
