"""One trial: start a command, break it, and check what it leaves. The seed decides everything.

The victim is a first night, a later night, `label import`, `label predict`, `split`, `name` or
`prune`, run as real processes. The fault strikes at one of the victim's own steps: a change to a
file of the store, a request to S3, or the import of a large library. For most kinds of fault, about
a third of the moments lie in or after the act of committing.

No trial cuts the power, the S3 server is moto, and each table has only one or two files.
"""

import os
from contextlib import suppress
from itertools import permutations
from random import Random

import psutil

import unsupervised_core as uc
from tests import stores
from tests.campaign import checks
from tests.campaign.faults import SHARES
from tests.campaign.gate import Moment
from tests.campaign.story import LABELS, NAMES
from tests.command import Command

DECK = [kind for kind, share in SHARES.items() for _ in range(share)]
Random(0).shuffle(DECK)
DRAWS = 8  # A fault that came too late to strike is drawn again, and not counted.
# About how many steps a phase has, on a disk and on S3.
STEPS = {"load": (8, 8), "commit": (14, 16)}
WORK = {"first run": (90, 220), "run": (120, 330), "prune": (33, 70), "name": (12, 14)}
SITTING = (14, 40)


def kind_of(seed):
    return DECK[seed % len(DECK)]


def inject(lane, seed, folder):
    """Return the trial in which this seed's fault has struck."""
    random, kind = Random(seed), kind_of(seed)
    victim, seen = random.choice(kind.victims), {}
    for draw in range(DRAWS):
        fault = kind(random, victim)
        phase = random.choice(fault.phases)
        if phase == "commit" and victim in ("prune", "name"):
            phase = "work"
        steps = (STEPS.get(phase) or WORK.get(victim, SITTING))[fault.on_s3]
        moment = Moment(phase, random.randrange(min(steps, fault.within, seen.get(phase) or steps)))
        trial = Trial(lane, fault, moment, folder / f"draw-{draw}")
        trial.run()
        if fault.struck:
            return trial
        seen = moment.seen
    raise AssertionError(f"The fault did not strike in {DRAWS} draws.")


class Trial:
    def __init__(self, lane, fault, moment, folder):
        self.lane, self.story, self.fault, self.moment = lane, lane.story, fault, moment
        self.command = fault.victim.removeprefix("first ")
        self.before = () if fault.victim == "first run" else (self.story.WORKED,)
        self.folder, self.started = folder, []
        folder.mkdir()

    def run(self):
        with self.fault.place(self) as self.store:
            if self.fault.on_s3 and self.before:
                stores.copy(self.story.store(self.before), self.store)
            else:
                self.story.copy(self.before, self.store)
            theirs = {it for it in checks.sizes_of(self.store) if it.endswith("mine.json")}
            succeeded = self.disturb()
            if self.fault.struck:
                self.history = self.check_whole(succeeded)
                self.check_recovery(theirs)

    def start(self, command, **how):
        arguments = self.story.arguments(command, self.store, **how)
        env, cwd = self.lane.env, self.story.folder
        self.started.append(Command(*arguments, cwd=cwd, env=env, start_new_session=True))
        return self.started[-1]

    def is_at_work(self):
        return self.process.status() != psutil.STATUS_ZOMBIE

    def disturb(self):
        fault = self.fault
        self.lane.arm(self.on_step)
        try:
            self.victim = self.start(self.command, workers=fault.workers, prefect=fault.prefect)
            self.process = psutil.Process(self.victim.process.pid)
            return fault.finish(self)
        finally:
            self.disarm()
            plain = {k: it for k, it in vars(fault).items() if isinstance(it, str | int | float)}
            print(fault.name, plain, self.moment.step, self.moment.seen, sep="\n")
            print(*(getattr(it, "stderr", "") for it in self.started), sep="\n")
            for process in (it for command in self.started for it in command.family()):
                with suppress(psutil.Error):
                    process.kill()

    def disarm(self):
        self.lane.arm(lambda step: None)

    def on_step(self, step):
        is_own = step.event == "import" and step.pid == self.victim.process.pid
        if not (
            is_own or os.fspath(self.store).removeprefix("s3://").split("/store")[0] in step.path
        ):
            return None
        if self.moment.is_at(step):
            return self.fault.strike(self, step)
        return self.fault.later(self, step) if self.moment.step else None

    @property
    def commands(self):
        return [self.command, *filter(None, [self.fault.rival])]

    def check_whole(self, succeeded):
        """The store is as after some of the commands, in some order. Return those."""
        found, apart = checks.tables_of(self.store), {}
        if found:
            uc.open(self.store).status()
        if self.before:
            checks.check_work(found, LABELS, NAMES)
        for count in range(len(succeeded), len(self.commands) + 1):
            for history in permutations(self.commands, count):
                if set(succeeded) <= set(history):
                    expected = self.story.tables(self.before + history)
                    apart[history] = checks.differences(found, expected)
                    if not apart[history]:
                        return history
        raise AssertionError(f"No order of the commands gives these tables: {apart}")

    def check_recovery(self, theirs):
        """What did not take effect is given again, and the next night follows."""
        rest = [it for it in self.commands if it not in self.history]
        rest += ["run"] * (not rest or not rest[-1].endswith("run"))
        self.lane.wait_for_tasks()
        for command in (*rest, "prune"):
            self.story.do(command, self.store)
        found = checks.tables_of(self.store)
        expected = self.story.tables((*self.before, *self.history, *rest))
        assert checks.differences(found, expected) == []
        checks.check_tidy(self.store, theirs)
        if self.before:
            checks.check_work(found, LABELS, NAMES)
        if not self.fault.on_s3:
            checks.check_latest(self.store, found)
