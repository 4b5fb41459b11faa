"""Expected errors. Each message is a sentence that gives the cause and the remedy."""

import sys
from collections.abc import Iterable


class UnsupervisedError(Exception):
    """The base of all expected failures. A command shows it without a traceback, and exits with 1.

    Attributes:
        private: Parts of the message that may quote the data, beside those in double quotes.
            Prefect and the webhook get neither. The message of an exception that was being handled
            is private too.
    """

    exit_status = 1

    def __init__(self, *message: object, private: Iterable[str] = ()) -> None:
        super().__init__(*message)
        self.private: tuple[str, ...] = tuple(private)
        match handled := sys.exception():
            case UnsupervisedError():
                self.private += handled.private
            case FileNotFoundError() | None:  # Its message is the name of a file.
                pass
            case _:
                self.private += (str(handled),)


class InputError(UnsupervisedError, ValueError):
    """Wrong usage, an argument of the wrong type, or unusable input. A command exits with 2."""

    exit_status = 2


class ModelError(UnsupervisedError):
    """A model could not be fetched or run."""


class WorkerError(UnsupervisedError):
    """The Dask cluster is out of reach or unfit for the job."""


class BadRunError(UnsupervisedError):
    """The run lost or rejected so much that it must not replace the last good one."""


class StoreError(UnsupervisedError):
    """A store is damaged, or could not be read or written."""


class ConflictError(StoreError):
    """Another run committed to the store first."""


class NewerFormatError(StoreError):
    """A later version wrote the store, so this one must leave it alone."""
