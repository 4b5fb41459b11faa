"""A job's settings as command-line flags."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, TypeVar, get_args, get_origin

import click
from click.core import ParameterSource

from unsupervised_core.job import READING, Job, flag

Command = TypeVar("Command", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
prefect_option = click.option("--no-prefect", is_flag=True, help="Run the stages without Prefect.")
run_option = click.option("--run", "run_id", metavar="ID", help="An earlier run; else the latest.")


def job_options(command: Command) -> Command:
    """Give a command one flag for each of a job's settings. The job itself checks the values."""
    return _with_flags(command, [key for key in Job.model_fields if key != "inputs"])


def reading_options(command: Command) -> Command:
    """Give a command the flags that say how to read a file."""
    return _with_flags(command, READING)


def worker_options(command: Command) -> Command:
    """Give a command the flags that say where its tasks run."""
    about = Job.model_fields["workers"].description
    workers = click.option("--workers", type=int, metavar="N", help=about)
    return workers(_with_flags(command, ("memory_limit", "scheduler")))


def _with_flags(command: Command, keys: Sequence[str]) -> Command:
    for key in reversed(keys):
        field = Job.model_fields[key]
        kinds = list(_kinds(field.annotation))
        choices = [it for kind in kinds if get_origin(kind) is Literal for it in get_args(kind)]
        plain = field.is_required() or field.default in (None, ()) or bool in kinds
        about = f"{field.description}{'' if plain else f'  [default: {field.default}]'}"
        if bool in kinds:
            names = f"{flag(key)}/{flag(f'no_{key}')}"
            command = click.option(names, key, default=None, help=about)(command)
        else:
            choices += ["N"] * bool(choices and int in kinds)
            metavar = f"[{'|'.join(choices)}]" if choices else "TEXT" if str in kinds else "N"
            many = get_origin(field.annotation) is tuple
            command = click.option(flag(key), multiple=many, metavar=metavar, help=about)(command)
    return command


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were typed, which override a job file."""
    source = click.get_current_context().get_parameter_source
    return {key: it for key, it in flags.items() if source(key) is ParameterSource.COMMANDLINE}


def _kinds(annotation: Any) -> Iterator[Any]:
    yield annotation
    if get_origin(annotation) is not Literal:
        for argument in get_args(annotation):
            yield from _kinds(argument)
