"""Answers the driver. The judge stays in our process, out of reach of a program's edits."""

import contextlib
import dataclasses
import os
import secrets
import shutil
import socketserver
import threading
from collections.abc import Iterator
from pathlib import Path

from hyperloom.agents.kernel.backends.programs.protocols import PROFILING, TIMING, spoken
from hyperloom.agents.kernel.backends.task.bundle import Bundle, Draft
from hyperloom.keys import secrets_of
from hyperloom.records.base import Record
from hyperloom.runtime import json_records
from hyperloom.runtime.requests import Compile, Trial
from hyperloom.workload.python import environment

LARGEST_REQUEST = 64 << 20


class DriverRequest(Record):
    flags: tuple[str, ...]
    texts: dict[str, str]


class DriverReply(Record):
    output: str = ""
    status: int = 0
    command: tuple[str, ...] = ()
    """For the driver to become."""
    variables: dict[str, str] = {}
    hidden: tuple[str, ...] = ()


@contextlib.contextmanager
def serving(bundle: Bundle, address: Path) -> Iterator[None]:
    """On leaving, waits for the verdicts that are under way."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            # The driver may have been killed, and the run interrupted.
            with contextlib.suppress(OSError, ValueError, KeyError, KeyboardInterrupt):
                request = DriverRequest.model_validate_json(self.rfile.readline(LARGEST_REQUEST))
                summary = f"edit {len(bundle.drafts) + 1}, shown to the driver"
                draft = bundle.vet(request.texts, summary, afresh=bool(TIMING & set(request.flags)))
                if draft.has_passed and PROFILING & set(request.flags):
                    with bundle.workers.runner(0):
                        self.send(_launching(bundle, draft, address.parent))
                        self.rfile.read()
                else:
                    output, status = spoken(request.flags, draft)
                    self.send(DriverReply(output=output, status=status))

        def send(self, answer: DriverReply) -> None:
            self.wfile.write(answer.model_dump_json().encode() + b"\n")

    with socketserver.ThreadingUnixStreamServer(str(address), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _launching(bundle: Bundle, draft: Draft, scratch: Path) -> DriverReply:
    on_gpu, small = bundle.workers.measured, bundle.judge.recording.small_cases
    case = small[0] if small and not on_gpu else bundle.task.baseline.cases[0].case
    setup = dataclasses.replace(
        bundle.workers.setup, mode="gpu" if on_gpu else "interpret", scratch=str(scratch)
    )
    order = scratch / f"{secrets.token_hex(4)}.json"
    request = Compile(case, bundle.overlay(draft.texts), Trial())
    order.write_text(f"{json_records.dumps(setup)}\n{json_records.dumps(request)}")
    variables = environment(gpu=on_gpu, interpret=not on_gpu)
    return DriverReply(
        command=(
            shutil.which(setup.host.python) or setup.host.python,
            "-m",
            "hyperloom.runtime.worker.solo",
            str(order),
        ),
        variables={name: value for name, value in variables.items() if os.environ.get(name) != value}
        | {"TRITON_CACHE_DIR": str(scratch / "cache")},
        hidden=tuple(secrets_of(os.environ)),
    )
