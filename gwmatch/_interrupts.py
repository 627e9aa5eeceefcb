"""Ctrl-C gives control back soon, and leaves nothing half done.

Python acts on it only between bytecodes. That is too late in a long compiled call, and too early
in an import or a compilation, which would stay broken for the rest of the process.
"""

from __future__ import annotations

import signal
import threading
from _thread import interrupt_main
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType

RETRY = 0.02  # seconds after which an interrupt that came at a bad time is tried again


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def aside[Result](task: Callable[[], Result], long: bool = True) -> Result:
    """Run a task that cannot be interrupted on another thread, while this one listens for Ctrl-C.

    After Ctrl-C the task runs to its end unheeded, so it must write only to memory of its own.
    """
    if not (long and _on_main_thread()):
        return task()
    future: Future[Result] = Future()

    def work() -> None:
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name="gwmatch", daemon=True).start()
    return future.result()


def _is_importing(frame: FrameType | None) -> bool:
    """For us: an import that merely holds the user's own call does not count."""
    modules = [each.f_globals.get("__name__", "") for each, _ in walk_stack(frame)]
    ours = [depth for depth, name in enumerate(modules) if name.startswith("gwmatch")]
    return any(name.endswith("importlib._bootstrap") for name in modules[: max(ours, default=0)])


def _interrupt(number: int, frame: FrameType | None) -> None:
    if not _is_importing(frame):
        raise KeyboardInterrupt
    threading.Timer(RETRY, interrupt_main).start()


@contextmanager
def whole_imports() -> Iterator[None]:
    """Libraries load on first use, and Ctrl-C waits until the one that is loading has loaded.

    A handler that the program has set itself is left alone.
    """
    if not _on_main_thread() or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    try:
        signal.signal(signal.SIGINT, _interrupt)
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
