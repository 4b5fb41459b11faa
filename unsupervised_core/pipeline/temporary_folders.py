"""A deployed Prefect flow may run in a folder that is deleted afterwards, with any output in it.

The environment and the path show that without importing Prefect, so `uc.run` is checked too.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path

from unsupervised_core.errors import InputError

# The folders that a process worker, and the runner behind `flow.serve`, make for their runs.
_TEMPORARY_FOLDER = re.compile(r"tmp\w+prefect|runner_storage")


def check_not_temporary(
    location: str, is_in_container: Callable[[str], bool] = lambda flow_run: False
) -> None:
    """Only Prefect's server knows whether a flow run, given by its id, `is_in_container`."""
    flow_run = os.environ.get("PREFECT__FLOW_RUN_ID")  # set for a deployment's run and its subflows
    if not flow_run or "://" in location:
        return
    path = Path(location).expanduser()
    is_temporary = any(map(_TEMPORARY_FOLDER.fullmatch, path.resolve().parts))
    if is_temporary or (not path.is_absolute() and is_in_container(flow_run)):
        raise InputError(
            f"{location} lies in a folder that Prefect deletes after the run. Give an absolute "
            "path on a lasting disk, or a URL."
        )
