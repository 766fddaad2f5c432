"""Stops a command's workers on Ctrl-C, and on the signals with which a job is ended."""

import contextlib
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
WAKING = signal.SIGURG
"""Ignored by default, so one that comes late does no harm."""


@contextlib.contextmanager
def on_interrupt(stop_workers: Callable[[int], None]) -> Iterator[None]:
    """LangGraph waits for its threads before it lets an interrupt through, and they wait for workers.

    `stop_workers` is given the signal's number.
    """

    def interrupt(number: int, frame: Any) -> None:
        stop_workers(number)
        raise KeyboardInterrupt

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.enter_context(_waking_the_main_thread())
            for number in STOPPING:
                if signal.getsignal(number) != signal.SIG_IGN:
                    stack.callback(signal.signal, number, signal.signal(number, interrupt))
        yield


@contextlib.contextmanager
def _waking_the_main_thread() -> Iterator[None]:
    """Any thread may receive a signal, but its handler runs only once the main thread stops waiting."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    main = threading.get_ident()

    def wake() -> None:
        with reader:
            while received := reader.recv(1):
                if received[0] in STOPPING:
                    signal.pthread_kill(main, WAKING)

    with writer, contextlib.ExitStack() as stack:
        stack.callback(signal.signal, WAKING, signal.signal(WAKING, lambda *_: None))
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
        threading.Thread(target=wake, daemon=True).start()
        yield
