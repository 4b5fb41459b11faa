"""Loaded by every process of a victim: before each step, it waits at the campaign's gate.

A step is a change to a store's files, or the import of a large library. The product's code is as
it always is.
"""

import os
import signal
import socket
import sys

GATE = os.environ.get("CAMPAIGN_GATE")
LIBRARIES = {"pydantic", "numpy", "pyarrow", "fsspec", "dask", "distributed", "duckdb", "numba"}
TARGETS = {"open": 0, "os.rename": 1, "os.link": 1, "os.symlink": 1, "os.remove": 0}
TARGETS["shutil.rmtree"] = 0


def wait(event, arguments):
    if event == "import" and arguments[0] in LIBRARIES:
        path = arguments[0]
    elif event in TARGETS and "/store/" in (path := str(arguments[TARGETS[event]])):
        is_read = event == "open" and not arguments[2] & os.O_WRONLY
        if is_read or (event == "os.remove" and "/." in path):
            return
    else:
        return
    with socket.socket(socket.AF_UNIX) as gate:
        if not gate.connect_ex(GATE):
            gate.sendall(f"{os.getpid()} {event} {path}\n".encode())
            gate.recv(1)


if GATE:
    sys.addaudithook(wait)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # as in a terminal's foreground
