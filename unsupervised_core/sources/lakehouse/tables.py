"""Opens an input that is a lakehouse table."""

from unsupervised_core.job import Job
from unsupervised_core.sources import streams
from unsupervised_core.sources.lakehouse import delta, iceberg, lance, logs
from unsupervised_core.sources.protocol import Listed
from unsupervised_core.sources.readers import format_of

_FORMATS = {"Delta": delta.open_table, "Iceberg": iceberg.open_table, "Lance": lance.open_table}


def open_lakehouse(location: str, job: Job) -> Listed | None:
    """Open a table that is given by its root folder, or as Iceberg also allows."""
    url, shown = streams.resolved(location)
    if url.startswith(iceberg.CATALOG_SCHEME) or logs.ICEBERG_METADATA.search(url):
        form: str | None = "Iceberg"
    elif streams.is_local(url) or len(job.inputs) == 1 or format_of(url) == "unknown":
        form = logs.format_at(url)
    else:  # Looking into each of a list of remote files would cost requests.
        form = None
    if form not in _FORMATS:
        return None
    with streams.library_errors(shown, f"Check that it is a whole {form} table, and your access"):
        return _FORMATS[form](url, shown)
