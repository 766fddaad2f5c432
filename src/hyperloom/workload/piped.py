"""Input that was piped to Hyperloom, given to each run of the workload from its start."""

import contextlib
import functools
import os
import select
import stat
import threading
from collections.abc import Iterator
from pathlib import Path

BLOCK = 1 << 16
LOOK_EVERY_S = 0.1


def is_piped() -> bool:
    """Whether standard input is a pipe or a file, and not a terminal or /dev/null."""
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)


class _Input:
    """Read only as a workload asks for it, since a pipe may be endless or may never close."""

    def __init__(self, copy: Path) -> None:
        self._copy = copy
        self._taken = 0
        self._has_ended = not is_piped()
        self.error: OSError | None = None

    def feed(self, pipe: int, stop: threading.Event) -> None:
        try:
            self._copy.touch(0o600)
            with self._copy.open("rb", buffering=0) as copy:
                block = b""
                while not stop.is_set():
                    if block := block or copy.read(BLOCK):
                        if select.select([], [pipe], [], LOOK_EVERY_S)[1]:
                            block = block[os.write(pipe, block) :]
                    elif self._has_ended:
                        return
                    elif select.select([0], [], [], LOOK_EVERY_S)[0]:
                        self._take()
        except OSError as error:
            self.error = error
        finally:
            os.close(pipe)

    def _take(self) -> None:
        try:  # A file's position stays, for a shell's loop that reads it too.
            block = os.pread(0, BLOCK, os.lseek(0, 0, os.SEEK_CUR) + self._taken)
        except OSError:
            block = os.read(0, BLOCK)
        with self._copy.open("ab") as copy:
            copy.write(block[copy.tell() - self._taken :])  # A resumed run has the start already.
        self._taken += len(block)
        self._has_ended = not block


_input_in = functools.cache(_Input)


@contextlib.contextmanager
def replayed(copy: Path) -> Iterator[int]:
    """A pipe to read the input from. `copy` keeps what has been read of it."""
    source, stop = _input_in(copy), threading.Event()
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    feeder = threading.Thread(target=source.feed, args=(writing, stop), daemon=True)
    feeder.start()
    try:
        yield reading
    finally:
        stop.set()
        feeder.join()
        os.close(reading)
    if source.error:
        raise source.error
