import shutil

import pytest

from tests import needs
from tests.install.environment import call, uv


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """A repository of the checkout's files, as they are now, without what git ignores."""
    folder, git = tmp_path_factory.mktemp("source"), needs.program("git")
    listing = ["-c", "safe.directory=*", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in call(git, *listing, cwd=needs.ROOT).splitlines():
        if (needs.ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(needs.ROOT / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-verify", "-m", "Copy"]):
        call(git, *command, cwd=folder)
    return folder


@pytest.fixture(scope="session")
def wheel(source, tmp_path_factory):
    """Built from the source archive, which lies beside it."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--out-dir", folder, source)
    [wheel] = folder.glob("*.whl")
    return wheel
