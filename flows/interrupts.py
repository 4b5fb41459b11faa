"""Make Ctrl-C and SIGTERM end a command in good order, wherever they strike."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

AGAIN_SECONDS = 0.05  # to be out of the finaliser that lost an interrupt


@contextmanager
def interruptible() -> Iterator[None]:
    interrupted = False

    def interrupt(*_: Any) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    def unraisable(lost: Any) -> None:
        """Python prints an exception in a finaliser, and goes on."""
        if lost.exc_type is KeyboardInterrupt:
            threading.Timer(AGAIN_SECONDS, _thread.interrupt_main, [signal.SIGTERM]).start()
        elif not interrupted:  # else of an object that was left half made
            sys.__unraisablehook__(lost)

    sys.unraisablehook = unraisable
    numbers = [signal.SIGTERM]
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # as it is in a background job
        numbers.append(signal.SIGINT)
    for number in numbers:
        signal.signal(number, interrupt)
    try:
        yield
    except (Exception, KeyboardInterrupt):
        # A library that is interrupted, above all while it loads, may raise anything.
        if interrupted:
            sys.exit("\nAborted!")
        raise
    finally:
        for number in numbers:  # Nothing is left to put in order.
            signal.signal(number, signal.SIG_DFL)
