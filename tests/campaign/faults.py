"""The kinds of fault. Each is made afresh for one trial."""

import os
import shutil
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import psutil

from tests import needs
from tests.campaign.checks import PATIENCE, check_end

TIME_OUT = 2  # seconds for an answer from S3
ATTEMPTS = 3  # of the S3 client
ALL = ("first run", "run", "run", "import", "predict", "split", "prune", "name")
WITH_WORKERS = ("first run", "run", "run", "run", "import", "predict", "split")
ORPHAN_SECONDS = 60  # for the children of a killed process to notice


class Fault:
    victims = ALL
    phases = ("work", "work", "commit")
    statuses = (0,)
    grace = 0
    workers = None  # of a cluster of the victim's own
    prefect = False
    on_s3 = False
    rival = None
    within = 1_000_000  # steps, after which it could not strike

    def __init__(self, random, victim):
        self.random, self.victim = random, victim
        self.struck = False

    @contextmanager
    def place(self, trial):
        yield trial.folder / "store"

    def strike(self, trial, step):
        """The step waits until this returns."""

    def later(self, trial, step):
        """Each step after that one."""

    def finish(self, trial):
        """Return the commands that have reported success."""
        return [trial.command] * (check_end(trial.victim, self.statuses, self.grace) == 0)


class Signal(Fault):
    """It comes at the step, or in whatever follows it."""

    def __init__(self, random, victim):
        super().__init__(random, victim)
        self.delay = random.choice([0, random.uniform(0, 0.1)]) * (victim in WITH_WORKERS)

    def strike(self, trial, step):
        def send():
            with suppress(psutil.Error, ProcessLookupError):
                self.struck = trial.is_at_work() and self.send(trial, step)

        self.timer = threading.Timer(self.delay, send)
        self.timer.start()
        if not self.delay:
            self.timer.join()

    def kill(self, processes):
        if processes:
            self.random.choice(processes).kill()
        return bool(processes)

    def children(self, trial, module):
        return [it for it in trial.process.children() if it.cmdline()[3:4] == [module]]


class KillClient(Signal):
    name = "SIGKILL of the client"
    phases = ("load", *Fault.phases * 3)
    statuses = (0, -signal.SIGKILL)
    grace = ORPHAN_SECONDS

    def __init__(self, random, victim):
        super().__init__(random, victim)
        draw = random.random() if victim in ("first run", "run") else 1
        self.workers, self.prefect = 1 if draw < 0.4 else None, draw < 0.15

    def send(self, trial, step):
        return self.kill([trial.process])


class CtrlC(KillClient):
    name = "Ctrl-C"
    phases = ("load", *Fault.phases)
    statuses = (0, 1, -signal.SIGINT)
    grace = 0
    may_end_well = True

    def send(self, trial, step):
        os.killpg(trial.process.pid, signal.SIGINT)
        # It may come too late to stop anything, or as Python is shutting down.
        self.may_end_well = trial.moment.committed or self.victim == "prune"
        return True

    def finish(self, trial):
        done = super().finish(trial)
        assert self.may_end_well or trial.victim.stderr.endswith("Aborted!\n"), trial.victim.stderr
        return done


class KillWorker(Signal):
    name = "SIGKILL of a worker"
    victims = WITH_WORKERS
    phases = ("work",)
    workers = 2

    def send(self, trial, step):
        hosts = self.children(trial, "unsupervised_core.engine.cluster.local_process")
        workers = [it for host in hosts for forker in host.children() for it in forker.children()]
        return self.kill([it for it in workers if it.pid == step.pid] or workers)


class KillScheduler(Signal):
    name = "SIGKILL of the scheduler"
    victims = WITH_WORKERS
    phases = ("work",)
    statuses = (0, 1)
    workers = 1

    def send(self, trial, step):
        return self.kill(self.children(trial, "unsupervised_core.engine.cluster.local_process"))


class KillPrefect(Signal):
    name = "SIGKILL of the Prefect server"
    victims = ("first run", "run", "run")
    prefect = True

    def send(self, trial, step):
        return self.kill(self.children(trial, "unsupervised_flows.server_process"))


class FullDisk(Fault):
    name = "A full disk"
    statuses = (0, 1)

    @property
    def within(self):
        return 4 if self.victim == "prune" else super().within  # It soon needs no room.

    @contextmanager
    def place(self, trial):
        mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", trial.folder]
        if not shutil.which("mount") or subprocess.run(mount).returncode:
            needs.missing("a small disk needs the right to mount a tmpfs")
        try:
            yield trial.folder / "store"
        finally:
            subprocess.run(["umount", "--lazy", trial.folder], check=True)

    def strike(self, trial, step):
        self.later(trial, step)

    def later(self, trial, step):
        """Whatever the victim frees is taken too."""
        with suppress(OSError), (trial.folder / "ballast").open("ab", buffering=0) as ballast:
            while True:
                ballast.write(bytes(1 << 20))
        self.struck |= step.event == "open"

    def finish(self, trial):
        done = super().finish(trial)
        assert done or "No space left" in trial.victim.stderr, trial.victim.stderr
        assert done or self.victim != "prune" or "/prune-" in trial.victim.stderr
        trial.disarm()
        (trial.folder / "ballast").unlink(missing_ok=True)
        return done


class S3Errors(Fault):
    name = "S3 errors"
    on_s3 = True
    answers = (500, 503, "drop", "lose", "cut")
    lengths = (1, ATTEMPTS - 1, 2 * ATTEMPTS, 1_000_000)  # requests in a row

    def __init__(self, random, victim):
        super().__init__(random, victim)
        self.left, self.answer = random.choice(self.lengths), random.choice(self.answers)
        self.statuses = (0,) if self.left < ATTEMPTS else (0, 1)
        self._lock = threading.Lock()

    @contextmanager
    def place(self, trial):
        yield f"{trial.lane.new_bucket()}/store"

    def strike(self, trial, step):
        return self.later(trial, step)

    def later(self, trial, step):
        with self._lock:
            if not self.left or (self.answer == "cut" and step.event != "GET"):
                return None
            self.left, self.struck = self.left - 1, True
        return self.answer


class S3TimeOuts(S3Errors):
    """The request is never answered. With `lose`, it takes effect after its sender has given up."""

    name = "S3 time-outs"
    answers = ("drop", "lose", "lose")
    lengths = (1, ATTEMPTS - 1, 2 * ATTEMPTS)

    def later(self, trial, step):
        if answer := super().later(trial, step):
            time.sleep(1.5 * TIME_OUT)
        return answer

    def finish(self, trial):
        done = super().finish(trial)
        time.sleep(TIME_OUT)  # for what is still on its way
        return done


class TwoWriters(Fault):
    """One is held at its step while the other does all its work, or a part of it."""

    name = "Two writers at once"
    victims = ("run", "run", "run", "import", "predict", "split", "prune", "name")

    def __init__(self, random, victim):
        super().__init__(random, victim)
        others = ("other run", "other run", "import", "predict", "split", "prune", "name")
        self.rival = random.choice(others) if victim == "run" else "run"
        self.head_start = random.choice([random.randrange(1, 30), 1_000_000])  # steps
        self.second = None

    def strike(self, trial, step):
        # The step that is held may be the shared worker's.
        self.second = trial.start(self.rival, workers=1 if self.rival == "other run" else None)
        self.struck = True
        deadline = time.monotonic() + PATIENCE
        while self.head_start > 0 and self.second.process.poll() is None:
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def later(self, trial, step):
        self.head_start -= step.event != "import"

    def finish(self, trial):
        # Only a run can lose, and only to a run.
        statuses, done = (0, 1) if self.rival == "other run" else (0,), []
        for name in ("victim", "second"):
            if command := trial.victim if name == "victim" else self.second:
                if check_end(command, statuses):
                    assert "while this one was working" in command.stderr, command.stderr
                else:
                    done.append(trial.command if name == "victim" else self.rival)
        assert done, "both have lost"
        return done


# How many of each in a hundred trials. The dear ones are the fewer.
SHARES = {
    KillClient: 19,
    KillWorker: 8,
    KillScheduler: 8,
    KillPrefect: 5,
    CtrlC: 15,
    FullDisk: 12,
    S3Errors: 10,
    S3TimeOuts: 6,
    TwoWriters: 17,
}
