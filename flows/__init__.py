"""The Prefect flow, the scheduler of nightly runs, and the command line.

Start at `cli.py`, which loads a subcommand from `commands/`. `unsupervised run` hands a `Run` of
`unsupervised_core.pipeline` to the flow in `flow.py`, which makes a Prefect task of each stage.
`summary.py` describes the committed run, `terminal.py` prints that description and `artifacts.py`
shows it in Prefect. `scheduling/` runs the same flow on a cron.

Prefect takes seconds to import, so it is imported only when a flow is used.
"""

from typing import TYPE_CHECKING, Any

import unsupervised_core  # noqa: F401  (switches telemetry off before Prefect loads)

if TYPE_CHECKING:
    from unsupervised_flows.flow import organise

__all__ = ["organise"]


def __getattr__(name: str) -> Any:
    if name != "organise":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from unsupervised_flows.flow import organise

    return organise
