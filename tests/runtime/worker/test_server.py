import json
import socket
import textwrap
import weakref

import pytest
import torch

from hyperloom.judge.pool.process import WorkerError
from hyperloom.patches.diff import overlay_with
from hyperloom.runtime import json_records, requests, wire
from hyperloom.runtime.worker import server
from hyperloom.targets import target_named


def test_an_assemblers_error_is_told_by_its_cause():
    said = "Internal error\n`ptxas` stderr:\nptxas a.ptx, line 9; error   : Unknown symbol 'x'"
    assert server._one_line(RuntimeError(said)) == "RuntimeError: Unknown symbol 'x'"


def test_a_request_that_fails_has_released_its_memory_when_the_answer_comes(monkeypatch):
    """The answer frees the GPU's lock, and torch can give back only what no traceback holds."""
    held, released = weakref.WeakSet(), []

    class OutOfMemory:
        def __init__(self, setup):
            pass

        def answer(self, request):
            held.add(tensor := torch.zeros(8))
            raise torch.OutOfMemoryError(f"no room beside {len(tensor)} values")

        def survives(self, error):
            return True

        def release_memory(self):
            released.append((len(held), ours.recv(4096, socket.MSG_PEEK).count(b"\n")))

    monkeypatch.setattr(server, "Server", OutOfMemory)
    setup = requests.Setup("gpu", target_named("H100"), wire.Host("", "", (), ()), "", "", "", True)
    ours, theirs = socket.socketpair()
    with ours:
        ours.sendall(f"{json_records.dumps(setup)}\n{json_records.dumps(['AskRoom', {}])}\n".encode())
        ours.shutdown(socket.SHUT_WR)
        server.main(theirs.detach())
        _, reply = map(json.loads, ours.recv(4096).splitlines())
    assert (reply["failure"], reply["fatal"]) == ("out_of_memory", False)
    assert released == [(0, 1)]  # No tensor was left, and only the set-up had been answered.


def test_what_the_assembler_refuses_is_not_compiled_again_on_the_gpu(project):
    kernels = """
        import triton, triton.language as tl

        @triton.jit
        def fill_kernel(x_ptr):
            tl.store(x_ptr, tl.inline_asm_elementwise("mov.b32 $0, 1;", "=r", [], tl.int32, True, 1))

        def fill(x):
            fill_kernel[(1,)](x)
    """
    (project.root / "kernels.py").write_text(textwrap.dedent(kernels))
    program = "import torch, kernels; kernels.fill(torch.zeros(1).int()); kernels.fill(torch.zeros(1).int())"
    with project.record(program, "fill_kernel", target="H100") as recorded:
        [case], overlay = recorded.cases("fill_kernel"), overlay_with(project.variant("mov.b32", "nonsense"))
        with recorded.workers.compiler() as worker:
            assert worker.ask(requests.Compile(case, {}, requests.Trial()), requests.Compiled, 120).launches
            with pytest.raises(WorkerError, match="PTXAS") as raised:
                worker.ask(requests.Compile(case, overlay, requests.Trial()), requests.Compiled, 120)
    assert raised.value.failure is requests.Failure.COMPILATION
