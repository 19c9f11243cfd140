"""Makes Ctrl-C end the process cleanly, whatever JAX is doing at the time."""

import _thread
import atexit
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

INTERRUPTED = 130
_RESEND_SECONDS = 0.05


@contextmanager
def clean_interrupts() -> Iterator[None]:
    """For the whole of a process, which is expected to exit afterwards."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt_unless_importing)
    sys.unraisablehook = _resend_if_dropped
    atexit.register(_leave_at_once)  # early, so that it runs after temporary files are removed
    was_interrupted = False
    try:
        yield
    except (KeyboardInterrupt, SystemExit) as stop:
        was_interrupted = isinstance(stop, KeyboardInterrupt) or stop.code == INTERRUPTED
        raise SystemExit(INTERRUPTED) if was_interrupted else stop from None
    finally:
        if not was_interrupted:
            atexit.unregister(_leave_at_once)


def _interrupt_unless_importing(_: int, frame: FrameType | None) -> None:
    """An extension module such as JAX's may crash if an exception lands in its set-up."""
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    if frame is None:
        raise KeyboardInterrupt
    _resend()


def _resend_if_dropped(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops an interrupt that lands in a callback of the garbage collector, as JAX has."""
    if lost.exc_type is KeyboardInterrupt:
        _resend()
    else:
        sys.__unraisablehook__(lost)


def _resend() -> None:
    timer = threading.Timer(_RESEND_SECONDS, _thread.interrupt_main)
    timer.daemon = True
    timer.start()


def _leave_at_once() -> None:
    """XLA may still be compiling on another thread, and crashes if it is unloaded meanwhile."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(INTERRUPTED)
