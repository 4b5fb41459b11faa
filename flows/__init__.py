"""Prefect flows and the command line. Prefect is imported only when a flow is used."""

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
