"""The Prefect flows `predict` and `export`, which can follow a run."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from prefect import get_run_logger
from pydantic import Field

import unsupervised_core as uc
from unsupervised_core.job import NO_CREDENTIALS, Location
from unsupervised_core.labels.predict.command import Predicted
from unsupervised_core.labels.records import Model, Task, Weights
from unsupervised_core.labels.summary import format_sources
from unsupervised_core.pipeline.redaction import to_stderr
from unsupervised_core.wording import counted
from unsupervised_flows.base import ClientParameter, RedactingFlow, as_task, with_errors_redacted
from unsupervised_flows.deployments import check_outlasts_run

Store = Annotated[Location, Field(json_schema_extra=NO_CREDENTIALS)]


@RedactingFlow.of
def predict(
    store: Store,
    model: Model | Literal["auto"] = "auto",
    *,
    classes: list[str] | None = None,
    task: Task | Literal["auto"] = "auto",
    neighbors: int | None = None,
    weights: Weights = "distance",
    decimal: Literal[".", ","] | None = None,
    learn_audit: bool = False,
    workers: int | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
    client: ClientParameter = None,
) -> Predicted:
    """Predict a label for every item: `uc.predict` as a Prefect flow, without `encoder`."""
    arguments = dict(locals())

    def work() -> Predicted:
        check_outlasts_run(store)
        return uc.predict(**arguments)

    predicted = with_errors_redacted(partial(as_task, "predict", work))
    items, sources = (
        counted(predicted.items, "item"),
        format_sources(predicted.named, predicted.learned),
    )
    get_run_logger().info("Predicted %s from %s, by %s.", items, sources, predicted.model)
    return predicted


@RedactingFlow.of
def export(
    store: Store,
    table: str,
    to: Path,
    *,
    with_input: bool = False,
    where: str | None = None,
    min_confidence: float | None = None,
    keep_duplicates: bool = False,
    layout: Literal["table", "imagefolder"] = "table",
) -> int:
    """Write a table of the latest run, and return its rows: `Results.export` as a Prefect flow."""
    options = {name: it for name, it in locals().items() if name not in ("store", "table")}

    def work() -> int:
        check_outlasts_run(str(to))
        return uc.open(store).export(table, **options, say=to_stderr)  # A note may quote a label.

    rows = with_errors_redacted(partial(as_task, "export", work))
    get_run_logger().info("Wrote %s to %s.", counted(rows, "row"), to)
    return rows
