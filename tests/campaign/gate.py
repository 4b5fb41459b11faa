"""Time a fault by the victim's own steps, so that a busy machine doesn't move it."""

import socketserver
import tempfile
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HOOK = Path(__file__).with_name("hook")


@dataclass(frozen=True)
class Step:
    event: str  # Python's audit event, or the method of an S3 request
    path: str
    pid: int | None = None


class Moment:
    """The step `number` of a phase: `load`, `work`, or `commit`, which is the work's end."""

    def __init__(self, phase, number):
        self.phase, self.number = phase, number
        self.seen = {"load": 0, "work": 0, "commit": 0}
        self.step = None  # once it has come
        self.committed = False
        self._lock = threading.Lock()

    def is_at(self, step):
        with self._lock:
            self.committed |= "/commits/0" in step.path and step.event in ("os.link", "PUT")
            if step.event == "import":
                phases = ["load"]
            else:
                phases = ["work", *["commit"] * (self.seen["commit"] or "committing" in step.path)][
                    :2
                ]
            for phase in phases:
                self.seen[phase] += 1
            if self.step or self.seen[self.phase] <= self.number:
                return False
            self.step = step
            return True


class Gate(socketserver.ThreadingUnixStreamServer):
    """A process that is about to take a step waits until `on_step` has returned."""

    daemon_threads = True

    def on_step(self, step):
        pass

    def finish_request(self, request, _):
        with request.makefile() as stream:
            if line := stream.readline().rstrip("\n"):
                pid, event, path = line.split(" ", 2)
                self.on_step(Step(event, path, int(pid)))


@contextmanager
def open_gate():
    with tempfile.TemporaryDirectory() as folder, Gate(f"{folder}/gate", None) as gate:
        threading.Thread(target=gate.serve_forever, args=(0.2,), daemon=True).start()
        try:
            yield gate
        finally:
            gate.shutdown()
