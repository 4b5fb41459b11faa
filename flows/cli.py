"""The `unsupervised` command: its entry point, error messages and handling of Ctrl-C.

A subcommand's module is loaded only when it is called, and imports heavy libraries inside its
functions. So quick commands stay quick, and a Ctrl-C is handled from the first moment.
"""

import _thread
import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

import unsupervised_core as uc
from unsupervised_core.engine.cluster import GC_THRESHOLD
from unsupervised_core.errors import UnsupervisedError
from unsupervised_flows.output import echo

# By their heading in the help: the subcommands, each with the module of `commands` that defines it.
SECTIONS = {
    "Organise": {"run": "jobs", "init": "jobs", "schedule": "jobs", "demo": "jobs"},
    "Explore": {"explore": "explore", "report": "explore", "search": "queries"},
    "Curate and label": {
        "name": "cluster",
        "cluster": "cluster",
        "label": "label",
        "split": "split",
        "leave-out": "export",
    },
    "Use the results": {"export": "export", "sample": "export", "assign": "queries"},
    "Maintain": {"status": "store", "prune": "store", "forget": "store"},
}
COMMANDS = {name: module for section in SECTIONS.values() for name, module in section.items()}
REDELIVERY_SECONDS = 0.05  # long enough to leave the finaliser that swallowed an interrupt


class _LazyGroup(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            # Click suggests a similar name from among these.
            self.commands = dict.fromkeys(COMMANDS, self)
            return None
        return _load(name)

    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for heading, names in SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl(
                    [(it.ljust(width), _load(it).get_short_help_str(limit=100)) for it in names]
                )


def _load(name: str) -> click.Command:
    module = import_module(f"{__package__}.commands.{COMMANDS[name]}")
    return getattr(module, name.replace("-", "_"))


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(uc.__version__)
def cli() -> None:
    """Turn a large unlabeled dataset into an organised one.

    Progress goes to stderr, and results to stdout. The exit status is 0 for success, 1 for a
    failure, and 2 for wrong usage or unusable input.
    """


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    # The terminal gets one sentence about a failure. Prefect's server still gets the full log.
    for handler in ("CONSOLE", "DEBUG"):
        os.environ.setdefault(f"PREFECT_LOGGING_HANDLERS_{handler}_LEVEL", "CRITICAL")
    logging.getLogger().addHandler(logging.NullHandler())
    logging.raiseExceptions = False
    try:
        with _interruptible():
            cli()
    except (UnsupervisedError, OSError) as error:
        echo(f"Error: {error}", err=True)
        sys.exit(getattr(error, "exit_status", 1))
    finally:
        gc.freeze()  # Collecting the libraries' objects would delay the exit by most of a second.


@contextmanager
def _interruptible() -> Iterator[None]:
    """Turn Ctrl-C and SIGTERM into a `KeyboardInterrupt`, so that the command cleans up."""
    interrupted = False

    def interrupt(*_: Any) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    def on_unraisable(lost: Any) -> None:
        """Python swallows an exception in a finaliser, so deliver an interrupt again."""
        if lost.exc_type is KeyboardInterrupt:
            threading.Timer(REDELIVERY_SECONDS, _thread.interrupt_main, [signal.SIGTERM]).start()
        elif not interrupted:  # After an interrupt, it comes from a half-built object.
            sys.__unraisablehook__(lost)

    sys.unraisablehook = on_unraisable
    signals = [signal.SIGTERM]
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # A background job ignores it.
        signals.append(signal.SIGINT)
    for number in signals:
        signal.signal(number, interrupt)
    try:
        yield
    except (Exception, KeyboardInterrupt):
        # A library that is interrupted, above all while it loads, may raise anything.
        if interrupted:
            sys.exit("\nAborted!")
        raise
    finally:
        for number in signals:  # Nothing is left to clean up.
            signal.signal(number, signal.SIG_DFL)
