"""What changes when a flow is deployed to a work pool.

The server then keeps the parameters whole, so they must hold no secret. And the flow may run in a
folder that is deleted afterwards, so its output must lie elsewhere.
"""

import re
from collections.abc import Mapping
from typing import Any
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.types.entrypoint import EntrypointType

from unsupervised_core.errors import InputError
from unsupervised_core.job import InMemory, Job
from unsupervised_core.pipeline.temporary_folders import check_not_temporary
from unsupervised_core.urls import CREDENTIALS, CREDENTIALS_REMEDY


def deployment_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `Flow.to_deployment`, checked before anything is sent to the server."""
    given = options.get("parameters") or {}
    parameters = {name: _settings(it) if isinstance(it, Job) else it for name, it in given.items()}
    _check_no_secret("parameters", parameters)
    # The flows are installed, so a worker imports them and has no code to fetch.
    return {**options, "parameters": parameters, "entrypoint_type": EntrypointType.MODULE_PATH}


def _settings(job: Job) -> dict[str, Any]:
    if not isinstance(job.features, str) or any(isinstance(it, InMemory) for it in job.inputs):
        raise InputError(
            "A deployment cannot hold a data frame, an array or an encoder object. Deploy a flow "
            "of your own that makes the job and calls organise(job)."
        )
    return job.model_dump(mode="json", exclude_unset=True)


def _check_no_secret(name: str, value: Any) -> None:
    if isinstance(value, Mapping):
        for key, it in value.items():
            _check_no_secret(key, it)
    elif isinstance(value, list | tuple):
        for it in value:
            _check_no_secret(name, it)
    elif isinstance(value, str):
        # Whoever knows a webhook's path can post to it.
        if re.search(CREDENTIALS, value) or (name == "webhook" and "://" in value):
            raise InputError(f"`{name}` holds a secret. {CREDENTIALS_REMEDY}")
    elif name == "client" and value is not None:
        raise InputError("A deployment cannot hold a Dask client. Give its address as `scheduler`.")


def check_outlasts_run(location: str) -> None:
    """Refuse to write where Prefect's worker would delete the output after a completed run."""
    check_not_temporary(location, _is_in_container)


def _is_in_container(flow_run: str) -> bool:
    with get_client(sync_client=True) as client:
        pool = client.read_flow_run(UUID(flow_run)).work_pool_name
        return pool is not None and client.read_work_pool(pool).type != "process"
