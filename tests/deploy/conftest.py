import subprocess

import pytest

from tests.deploy.stack import copy_of_deploy
from tests.needs import program


@pytest.fixture(scope="module")
def deploy(tmp_path_factory):
    """A copy of deploy/ with its secrets made."""
    program("openssl")
    folder = copy_of_deploy(tmp_path_factory.mktemp("checkout"))
    subprocess.run([folder / "make-secrets"], check=True, capture_output=True)
    return folder
