"""The long campaign: `make soak`. SEEDS=200-399 chooses other seeds, and SEEDS=17 replays one."""

import os
from random import Random

import pytest

from tests.campaign import damage
from tests.campaign.trial import kind_of

ENDS = [int(end) for end in os.environ.get("SEEDS", "0-199").split("-")]


@pytest.mark.parametrize(
    "seed", range(ENDS[0], ENDS[-1] + 1), ids=lambda seed: f"{seed}-{kind_of(seed).__name__}"
)
def test_a_fault_loses_nothing_and_leaves_no_process(survive, seed):
    survive(seed)


@pytest.mark.parametrize("how", damage.DAMAGES)
def test_no_command_takes_a_damaged_file_for_whole(lane, tmp_path, how, record_property):
    def plan(number):
        """The dear readers meet each file with one kind of damage."""
        dear = (damage.report, damage.pick, *damage.WRITERS)
        return [how], (*damage.READERS, *dear * (damage.DAMAGES[number % 4] is how))

    history = (lane.story.WORKED, "split")
    record_property("damage", damage.check_damage(lane.story, history, tmp_path, plan, Random(0)))
