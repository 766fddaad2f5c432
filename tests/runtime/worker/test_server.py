import json
import socket
import weakref

import torch

from hyperloom.runtime import json_records, requests, wire
from hyperloom.runtime.worker import server
from hyperloom.targets import target_named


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
