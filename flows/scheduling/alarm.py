"""Tell a job's owner of the failures that a run cannot report itself."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from unsupervised_core.errors import UnsupervisedError
from unsupervised_core.job import Job
from unsupervised_core.pipeline.webhook import Webhook
from unsupervised_core.store.files import Files
from unsupervised_core.store.history import record_failure


def raise_alarm(job: Job, message: str, started: datetime, say: Callable[[str], None]) -> None:
    """Post to the webhook and write to the store's history, as far as the job allows."""
    error = UnsupervisedError(message)
    with suppress(UnsupervisedError):
        if hook := Webhook.of(job, say):
            hook.failed(error)
    with suppress(UnsupervisedError, OSError):
        record_failure(Files.at(job.out), error, started)
