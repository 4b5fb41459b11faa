"""The short campaign, and the proof that its checks can fail."""

import sys
from random import Random

import pytest

from tests.campaign import checks, damage, faults
from tests.campaign.gate import Moment
from tests.campaign.story import LABELS, NAMES
from tests.campaign.trial import Trial, kind_of
from tests.command import Command

pytestmark = pytest.mark.slow

SEEDS = (3, 35, 45, 41, 48, 59, 73, 175, 40)  # one of each kind, among them every command


@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: f"{seed}-{kind_of(seed).__name__}")
def test_a_fault_loses_nothing_and_leaves_no_process(survive, seed):
    survive(seed)


def test_the_seeds_cover_every_kind():
    assert {kind_of(seed) for seed in SEEDS} == set(faults.SHARES)


def test_a_damaged_file_is_named_or_changes_no_answer(lane, tmp_path):
    def plan(number):
        night = [damage.WRITERS[0]] * (number % 8 == 3)
        return [damage.DAMAGES[number % 4]], [damage.READERS[number // 4 % 4], *night]

    assert damage.check_damage(lane.story, (lane.story.WORKED,), tmp_path, plan, Random(0)) > 50


@pytest.fixture
def calm(lane, tmp_path):
    """A trial of a name whose command never came."""
    trial = Trial(lane, faults.Fault(Random(0), "name"), Moment("work", 0), tmp_path / "trial")
    trial.store = trial.folder / "store"
    lane.story.copy(trial.before, trial.store)
    assert trial.check_whole([]) == ()
    return trial


def test_the_checks_notice_a_success_that_left_no_trace_and_a_change_that_nobody_made(calm):
    with pytest.raises(AssertionError, match=r"No order.*names"):
        calm.check_whole(["name"])
    calm.story.do("import", calm.store)
    with pytest.raises(AssertionError, match=r"No order.*labels"):
        calm.check_whole([])


def test_the_checks_notice_lost_work_files_and_links(calm):
    tables = checks.tables_of(calm.store)
    with pytest.raises(AssertionError, match="a label"):
        checks.check_work(tables | {"labels": tables["labels"][1:]}, LABELS, NAMES)
    with pytest.raises(AssertionError, match="a name"):
        checks.check_work(tables, LABELS, {1: NAMES[0]})
    with pytest.raises(AssertionError, match="a prune has left"):
        checks.check_tidy(calm.store, set())
    with pytest.raises(AssertionError, match="own file is gone"):
        checks.check_tidy(calm.store, {"other.json"})
    link = next(calm.store.glob("latest/items/*"))
    link.resolve().write_bytes(b"")
    with pytest.raises(AssertionError, match="is not whole"):
        checks.tables_of(calm.store)
    link.unlink()
    with pytest.raises(AssertionError, match="latest/items"):
        checks.check_latest(calm.store, {"items": tables["items"]})


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("1 / 0", "Traceback"),
        ("exit(3)", "exit status 3"),
        ("exit('Oh')", "Oh"),
        ("from subprocess import *; Popen(['sleep', '2'], stdout=DEVNULL, stderr=DEVNULL)", "left"),
    ],
)
def test_the_checks_notice_a_disorderly_end(tmp_path, code, complaint):
    with pytest.raises(AssertionError, match=complaint):
        checks.check_end(Command("-c", code, cwd=tmp_path, program=sys.executable), (0, 1))
