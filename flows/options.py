"""Options that several commands share. A job's settings become flags with their descriptions."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeVar, get_args, get_origin

import click
from click.core import ParameterSource

from unsupervised_core.job import READING, Job, flag

Callback = TypeVar("Callback", bound=Callable[..., Any])
TABLE_FILE = "A .parquet, .csv, .jsonl or .xlsx file"
# A job's settings are ordered by topic. These begin one, and so a heading of the help.
_HEADINGS = {
    "out": "Clusters and findings",
    "features": "Features",
    "id_column": "Columns",
    "query": "Reading the input",
    "append": "Nightly runs",
    "device": "Execution",
}


class JobCommand(click.Command):
    """A command with `job_options`, which are too many to read as one list."""

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list)
        heading = "Options"
        for parameter in self.get_params(context):
            heading = _HEADINGS.get(str(parameter.name), heading)
            if row := parameter.get_help_record(context):
                is_general = parameter.name in ("out", "help")
                sections["Options" if is_general else heading].append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


def setting_options(*keys: str) -> Callable[[Callback], Callback]:
    """Give a command one flag for each of these settings of a job."""

    def decorate(command: Callback) -> Callback:
        for key in reversed(keys):
            command = _option_for(key)(command)
        return command

    return decorate


def _option_for(key: str) -> Callable[[Callback], Callback]:
    """Values stay strings, since `Job` checks them and has the better error messages."""
    field = Job.model_fields[key]
    about = " ".join(str(field.description).split())
    types = list(_types_in(field.annotation))
    if bool in types:
        names = f"{flag(key)}/{flag(f'no_{key}')}"
        return click.option(names, key, default=None, help=about)
    choices = [it for each in types if get_origin(each) is Literal for it in get_args(each)]
    if choices and int in types:
        choices.append("N")
    has_default = not field.is_required() and field.default not in (None, ())
    default = f"  [default: {field.default}]" if has_default else ""
    return click.option(
        flag(key),
        type=int if key == "workers" else None,  # The label commands take it without a `Job`.
        multiple=get_origin(field.annotation) is tuple,
        metavar=f"[{'|'.join(choices)}]" if choices else "TEXT" if str in types else "N",
        help=f"{about}{default}",
    )


def _types_in(annotation: Any) -> Iterator[Any]:
    yield annotation
    if get_origin(annotation) is not Literal:
        for argument in get_args(annotation):
            yield from _types_in(argument)


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """Keep the flags that the user typed, which override a job file."""
    source = click.get_current_context().get_parameter_source
    return {key: it for key, it in flags.items() if source(key) is ParameterSource.COMMANDLINE}


job_options = setting_options(*(key for key in Job.model_fields if key != "inputs"))
reading_options = setting_options(*READING)
worker_options = setting_options("workers", "memory_limit", "scheduler")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
prefect_option = click.option("--no-prefect", is_flag=True, help="Run the stages without Prefect.")
run_option = click.option("--run", "run_id", metavar="ID", help="Use this run, not the latest.")
where_option = click.option(
    "--where", metavar="SQL", help="Only rows that meet this condition, such as 'cluster = 3'."
)
