import psutil
import pytest

from unsupervised_core.engine.cluster.child_process import ChildProcess
from unsupervised_core.errors import UnsupervisedError

KILLED_EARLY = """
import os, pathlib, subprocess, sys
helper = subprocess.Popen(["sleep", "60"], stdout=subprocess.DEVNULL)
pathlib.Path(sys.argv[1]).write_text(str(helper.pid))
os.kill(os.getpid(), 9)
"""


def test_a_child_that_is_killed_before_it_is_ready_leaves_no_orphan(tmp_path, monkeypatch):
    (tmp_path / "early.py").write_text(KILLED_EARLY)
    monkeypatch.syspath_prepend(tmp_path)
    with ChildProcess("It", "early", str(tmp_path / "pid"), env={}) as child:
        with pytest.raises(UnsupervisedError, match="It did not start: it was killed"):
            _ = child.announced
        orphan = psutil.Process(int((tmp_path / "pid").read_text()))
    assert not orphan.is_running() or orphan.status() == psutil.STATUS_ZOMBIE
