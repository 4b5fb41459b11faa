"""A Dask scheduler's preload, which appends each finished task to the file `$TASK_LOG`."""

import os
from pathlib import Path

from dask.utils import key_split
from distributed import SchedulerPlugin


class TaskLog(SchedulerPlugin):
    def transition(self, key, start, finish, *arguments, startstops=(), **options):
        for it in startstops if finish == "memory" else ():
            if it["action"] == "compute":
                with Path(os.environ["TASK_LOG"]).open("a") as log:
                    print(key_split(key), it["start"], it["stop"], sep=",", file=log)


def dask_setup(scheduler):
    scheduler.add_plugin(TaskLog())
