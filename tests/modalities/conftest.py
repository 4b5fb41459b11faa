from tests.sources.conftest import job_for, read, write

__all__ = ["job_for", "read", "write"]
