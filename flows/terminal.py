"""What the commands show: progress on stderr, results on stdout."""

import shlex
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Self

import pyarrow as pa
from rich import box, filesize
from rich.console import Console
from rich.progress import BarColumn, Progress, Task, TaskID, TextColumn, TimeRemainingColumn
from rich.table import Column, Table
from rich.text import Text

from unsupervised_core.labels.records import Work
from unsupervised_core.pipeline.results import Results
from unsupervised_core.pipeline.summary import local_time, summarise
from unsupervised_core.report.records import Page
from unsupervised_core.store.history import Attempt
from unsupervised_core.wording import counted
from unsupervised_flows.output import printable

PASSAGES, PASSAGE_LENGTH = 10, 200  # of the boilerplate that a summary shows
FIRST_BUDGET = 100  # of the `label pick` that a summary suggests
LOG_WIDTH = 160  # where the output is a file or a pipe
STEP_WIDTH = 31  # characters, so that the bars of all steps line up
BRIEF_SECONDS = 1.0  # A quicker step's bar does not stay on a terminal.


def console(*, stderr: bool = False) -> Console:
    """A console that prints users' text as it is, with no markup read into it."""
    plain = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not plain.is_terminal:
        plain.width = LOG_WIDTH
    return plain


class _AmountColumn(TextColumn):
    """The column of a progress bar that says how much is done, and how fast."""

    def render(self, task: Task) -> Text:
        unit, elapsed = task.fields["unit"], task.finished_time or task.elapsed
        show = filesize.decimal if unit == "bytes" else "{:,}".format
        of = "" if task.total is None or task.finished else f" of {show(int(task.total))}"
        if (task.total or task.completed) == 1:
            unit = unit.removesuffix("es" if unit == "passes" else "s")
        text = f"{show(int(task.completed))}{of}{'' if show is filesize.decimal else f' {unit}'}"
        if elapsed and task.completed > 1 and (rate := int(task.completed / elapsed)):
            text += f", {show(rate)}/s"
        return Text(text, style="dim")


class ProgressBars:
    """A progress callback with one bar for each step. A log gets each bar once, at its end."""

    def __init__(self) -> None:
        self._console = console(stderr=True)
        self._bars = Progress(
            TextColumn("{task.description}", table_column=Column(min_width=STEP_WIDTH)),
            BarColumn(bar_width=12),
            TimeRemainingColumn(elapsed_when_finished=True),
            _AmountColumn(""),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
            redirect_stdout=False,
        )
        self._step: tuple[str, TaskID] | None = None

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, failure: Any, *_: Any) -> None:
        self._close_step(finished=failure is None)
        if self._console.is_terminal:
            self._bars.stop()

    def say(self, line: str) -> None:
        self._console.print(printable(line), soft_wrap=True)

    def __call__(self, step: str, done: int, total: int | None, unit: str = "rows") -> None:
        if not self._step or self._step[0] != step:
            self._close_step(finished=True)
            self._step = step, self._bars.add_task(step, total=total, unit=unit)
        self._bars.update(self._step[1], completed=done, total=total)

    def _close_step(self, finished: bool) -> None:
        for task in self._bars.tasks:
            if finished:
                self._bars.update(task.id, total=task.completed)
            is_brief = self._console.is_terminal and (task.elapsed or 0) < BRIEF_SECONDS
            if not finished or (task.completed and not is_brief):
                self._console.print(self._bars.make_tasks_table([task]))
            self._bars.remove_task(task.id)


def show_summary(results: Results, store: str) -> None:
    summary, out = summarise(results), console()
    out.print(f"\n{summary.headline}\n", style="bold")
    facts = Table.grid(Column(style="bold"), Column(overflow="fold"), padding=(0, 2))
    for name, line in summary.news:
        facts.add_row(name, printable(line), style="yellow")
    for name, fact in summary.facts.items():
        facts.add_row(name, printable(fact))
    out.print(facts)
    _show_boilerplate(results)

    for titles, rows in summary.tables():
        table = _table(*titles[:2], text=titles[2:])
        for row in rows:
            table.add_row(*("\n".join(map(printable, cell)) for cell in row))
        out.print(table)
    if hidden := results.manifest.counts.clusters - len(summary.largest):
        out.print(f"The table clusters has the other {hidden:,}.")
    for purpose, command in _next_steps(results, shlex.quote(store)).items():
        out.print(printable(f"{purpose + ':':<18}unsupervised {command}"), soft_wrap=True)


def _show_boilerplate(results: Results) -> None:
    """The passages are items' text, so they are no part of the summary that Prefect gets."""
    if "boilerplate" not in results.commit.tables or not (found := results.table("boilerplate")):
        return
    table, out = _table("Texts", text=["Boilerplate, left out of the vectors"]), console()
    for it in found.slice(0, PASSAGES).to_pylist():
        passage = it["passage"]
        cut = passage[:PASSAGE_LENGTH] + "…" * (len(passage) > PASSAGE_LENGTH)
        table.add_row(f"{it['share']:.1%}", printable(cut))
    out.print(table)
    if len(found) > PASSAGES:
        out.print(f"The table boilerplate has the other {len(found) - PASSAGES:,}.")


def _next_steps(results: Results, store: str) -> dict[str, str]:
    work, items = results.commit.section(Work), results.manifest.counts.items
    labelled = work.labels.count if work.labels else 0
    steps = {"Open the app": f"explore {store}"}
    if results.manifest.optional_section(Page):
        steps["Open the report"] = f"report {store}"
    steps["Export the items"] = f"export {store} items --to items.csv --with-input"
    if not labelled:
        budget = min(FIRST_BUDGET, items)
        steps["Start labelling"] = f"label pick {store} --budget {budget} --to queue.xlsx"
    elif labelled < items and not (work.predictions and work.is_settled):
        steps["Predict the rest"] = f"label predict {store}"
    if work.splits:
        steps["Export to train"] = f"export {store} splits --to dataset.parquet --with-input"
    return steps


def show_history(attempts: Sequence[Attempt], age: timedelta) -> None:
    out = console()
    out.print(f"\nThe last good run is {_format_age(age)} old.", style="bold")
    if attempts and attempts[0].status == "failed":
        out.print("The last attempt failed.", style="bold red")
    table = _table("Finished", "Seconds", "Items", "New", "Removed", "Clusters", text=["Run"])
    for it in attempts:
        numbers = it.seconds, it.items, it.items_new, it.items_removed, it.clusters
        outcome = " failed" * (it.status == "failed") + " (pruned)" * it.pruned
        table.add_row(
            local_time(it.finished),
            *("" if number is None else f"{number:,.0f}" for number in numbers),
            f"{it.run}{outcome}" + (f": {printable(it.message)}" if it.message else ""),
        )
    out.print(table)


def _format_age(age: timedelta) -> str:
    for unit, seconds in ("day", 86_400), ("hour", 3600), ("minute", 60):
        if (count := int(age.total_seconds() // seconds)) >= 2:
            return counted(count, unit)
    return counted(int(age.total_seconds()), "second")


def show_hits(hits: pa.Table) -> None:
    by_query = "query_row" in hits.column_names
    table = _table(*["Query row"] * by_query, "Distance", "Cluster", text=["Id", "Item"])
    for it in hits.to_pylist():
        query = [str(it["query_row"])] if by_query else []
        shown = "" if it["preview"] == it["id"] else it["preview"]
        table.add_row(
            *query, f"{it['distance']:.4g}", str(it["cluster"]), *map(printable, (it["id"], shown))
        )
    console().print(table)


def _table(*numbers: str, text: list[str]) -> Table:
    columns = [Column(name, justify="right", no_wrap=True) for name in numbers]
    columns += [Column(name, overflow="fold") for name in text]
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
