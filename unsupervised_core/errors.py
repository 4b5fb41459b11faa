"""Expected errors. Each message is a sentence that gives the cause and the remedy."""


class UnsupervisedError(Exception):
    """A failure that the command line shows without a traceback."""

    exit_status = 1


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
