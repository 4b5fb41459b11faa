"""The `unsupervised` command.

A subcommand loads when it is called and imports what it needs. So quick ones stay quick, and a
Ctrl-C is handled from the first moment.
"""

import gc
import logging
import os
import sys
from importlib import import_module

import click

import unsupervised_core as uc
from unsupervised_core.engine.cluster import GC_THRESHOLD
from unsupervised_core.errors import UnsupervisedError
from unsupervised_flows.interrupts import interruptible

# Each is the function of that name in the module of that name, in `commands`.
COMMANDS = (
    *("demo", "export", "forget", "init", "label", "name", "prune"),
    *("report", "run", "schedule", "search", "split", "status"),
)


class _Commands(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            # Click suggests a near name from among these.
            self.commands = dict.fromkeys(COMMANDS, self)
            return None
        command: click.Command = getattr(import_module(f"{__package__}.commands.{name}"), name)
        return command


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(uc.__version__)
def cli() -> None:
    """Turn a large unlabeled dataset into an organised one."""


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    # The terminal gets our own account of a failure. Prefect's server still gets the full log.
    for handler in ("CONSOLE", "DEBUG"):
        os.environ.setdefault(f"PREFECT_LOGGING_HANDLERS_{handler}_LEVEL", "CRITICAL")
    logging.getLogger().addHandler(logging.NullHandler())
    logging.raiseExceptions = False
    try:
        with interruptible():
            cli()
    except (UnsupervisedError, OSError) as error:
        from unsupervised_flows.summary import inert

        click.echo(f"Error: {inert(str(error))}", err=True)
        sys.exit(getattr(error, "exit_status", 1))
    finally:
        gc.freeze()  # Collecting the libraries' objects would delay the exit by most of a second.
