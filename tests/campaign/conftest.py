import json
import os
import time
import uuid
from collections import Counter
from unittest import mock

import pytest
from distributed import Client

import unsupervised_core as uc
from tests.campaign.checks import PATIENCE
from tests.campaign.faults import ATTEMPTS, TIME_OUT
from tests.campaign.gate import HOOK, Step, open_gate
from tests.campaign.story import Story
from tests.campaign.trial import inject
from tests.faults import relay_to, serve
from unsupervised_core.engine.cluster.connection import start_local_cluster


class Lane:
    """What the trials of one process share: a worker, the gate, and a proxy in front of S3."""

    def __init__(self, story, gate, proxy, env):
        self.story, self._gate, self._proxy, self.env = story, gate, proxy, env

    def arm(self, on_step):
        self._proxy.seen.clear()
        self._gate.on_step = on_step
        self._proxy.fault = lambda request: on_step(Step(request.method, request.path))

    def new_bucket(self):
        import boto3

        boto3.client("s3").create_bucket(Bucket=(name := f"bucket-{uuid.uuid4().hex}"))
        return f"s3://{name}"

    def wait_for_tasks(self):
        """A task of a client that is gone runs to its end."""
        with Client(self.story.scheduler, set_as_default=False) as client:
            client.submit(time.time, pure=False).result(PATIENCE)


@pytest.fixture(scope="package")
def lane(s3_server, tmp_path_factory):
    with open_gate() as gate, serve(relay_to(os.environ["AWS_ENDPOINT_URL"])) as proxy:
        env = {
            "CAMPAIGN_GATE": gate.server_address,
            "PYTHONPATH": os.pathsep.join(filter(None, [str(HOOK), os.environ.get("PYTHONPATH")])),
            "AWS_ENDPOINT_URL": proxy.url,
            "AWS_MAX_ATTEMPTS": str(ATTEMPTS),
            "FSSPEC_S3": json.dumps({"config_kwargs": {"read_timeout": TIME_OUT}}),
        }
        with mock.patch.dict(os.environ, env), pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(HOOK)
            cluster = start_local_cluster(uc.Job(inputs="-", out="-", workers=1), locked=False)
        with cluster:
            yield Lane(Story(tmp_path_factory.mktemp("story"), cluster.address), gate, proxy, env)


@pytest.fixture
def survive(lane, tmp_path, record_property):
    def survive(seed):
        trial = inject(lane, seed, tmp_path)
        rival = f" and {trial.fault.rival}" if trial.fault.rival else ""
        record_property("fault", [trial.fault.name, trial.fault.victim + rival])
        record_property("effect", trial.command in trial.history)

    return survive


def pytest_terminal_summary(terminalreporter):
    """The faults that have struck and done no harm, by kind and victim."""
    survived = [dict(it.user_properties) for it in terminalreporter.stats.get("passed", ())]
    if cases := sum(it.get("damage", 0) for it in survived):
        terminalreporter.write_line(f"Readings of a damaged store: {cases}")
    survived = [it for it in survived if "fault" in it]
    for kind in sorted({it["fault"][0] for it in survived}):
        own = [it for it in survived if it["fault"][0] == kind]
        victims = ", ".join(f"{n} {it}" for it, n in Counter(it["fault"][1] for it in own).items())
        effects = sum(it["effect"] for it in own)
        terminalreporter.write_line(f"{kind}: {len(own)}, {effects} took effect ({victims})")
