"""Expected errors. Each message is a sentence that gives the cause and the remedy."""

import sys
from collections.abc import Iterable


class UnsupervisedError(Exception):
    """A failure that the command line shows without a traceback.

    A message puts a cell, an id or a label in double quotes, or else lists it as `private`.
    Prefect and the webhook get neither. The words of the exception that is being handled are
    private too.
    """

    exit_status = 1

    def __init__(self, *message: object, private: Iterable[str] = ()) -> None:
        super().__init__(*message)
        self.private: tuple[str, ...] = tuple(private)
        match handled := sys.exception():
            case UnsupervisedError():
                self.private += handled.private
            case FileNotFoundError() | None:  # Its words are the name of a file.
                pass
            case _:
                self.private += (str(handled),)


class InputError(UnsupervisedError, ValueError):
    """Wrong usage or unusable input."""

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
