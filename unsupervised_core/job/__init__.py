"""A job: what to read, where to store it, and how to organise it. Start with `settings`."""

from unsupervised_core.job.fields import DISTILLED, NO_CREDENTIALS, InMemory, Location, is_data
from unsupervised_core.job.messages import flag
from unsupervised_core.job.settings import OPERATING, READING, Job

__all__ = [
    "DISTILLED",
    "NO_CREDENTIALS",
    "OPERATING",
    "READING",
    "InMemory",
    "Job",
    "Location",
    "flag",
    "is_data",
]
