"""Hosts on a Ray cluster: one actor for each GPU."""

import contextlib
import functools
import itertools
import json
import logging
import os
import threading
from collections import Counter
from pathlib import Path
from typing import Any

from hyperloom.errors import InputError
from hyperloom.judge.pool.host import WorkerHost, compilers_for
from hyperloom.judge.pool.process import START_LIMIT_S, LostError, Worker
from hyperloom.judge.pool.ray.node import Greeting, Node
from hyperloom.judge.pool.ray.source_sync import contents, folders_of
from hyperloom.patches.diff import digest
from hyperloom.runtime import wire
from hyperloom.runtime.requests import Mode, Setup
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder
from hyperloom.workload.capture import sources_of

if (visible := os.environ.get("ROCR_VISIBLE_DEVICES")) and "HIP_VISIBLE_DEVICES" not in os.environ:
    # Or importing Ray raises. HIP counts within the first list, and took CUDA's variable until now.
    every = ",".join(map(str, range(len(visible.split(",")))))
    os.environ["HIP_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", every)
try:
    import ray
except ImportError:
    raise InputError(
        "--ray needs Ray; install it with `pip install 'hyperloom[ray]'`, or `scripts/setup ray`"
    ) from None

MOST_WITHOUT_GPUS = 16
PART_BYTES = 64 << 20
SCHEDULING_LIMIT_S = 120
_serial = itertools.count()


def connect(address: str) -> None:
    if ray.is_initialized():
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address == "local":
        raise InputError(
            "--ray takes a running cluster's address; this machine's own GPUs are used without it"
        )
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError, ImportError) as error:
        raise InputError(
            f"cannot reach Ray at {address}: {str(error).strip().partition(chr(10))[0]}"
        ) from None


def ray_hosts(setup: Setup, settings: Settings, folder: RunFolder, warnings: list[str]) -> list[WorkerHost]:
    connect(settings.ray or "")
    resource = "GPU" if setup.has_gpu else "CPU"
    count = int(ray.available_resources().get(resource, 0))
    needs = {"num_gpus": 1, "num_cpus": 0} if setup.has_gpu else {"num_cpus": 1}
    kind: Any = ray.remote(Node).options(max_concurrency=256, **needs)
    actors = [
        kind.remote(setup, settings.worker_memory_mb << 20)
        for _ in range(count if setup.has_gpu else min(count, MOST_WITHOUT_GPUS))
    ]
    asked = {actor.greet.remote(): actor for actor in actors}
    ready, late = (
        ray.wait(list(asked), num_returns=len(asked), timeout=SCHEDULING_LIMIT_S) if asked else ([], [])
    )
    links, refusals = [], ["Ray did not start it in time"] * len(late)
    for each in ready:
        try:
            link = Link(asked[each], ray.get(each), setup)
            if link.greeting.refusal:
                refusals.append(f"{link.greeting.name}: {link.greeting.refusal}")
            else:
                links.append(link)
        except ray.exceptions.RayError as error:
            refusals.append(
                f"it did not start, as when its node lacks Hyperloom ({str(error).strip().splitlines()[-1]})"
            )
    if not links:
        raise InputError(
            f"the Ray cluster has no usable worker: {next(iter(refusals), f'it has no free {resource}')}"
        )
    warnings += [f"A Ray worker is not used: {each}." for each in refusals]
    folder.write("logs/ray-workers.log", "".join(f"{link.greeting.name}\n" for link in links))
    neighbours = Counter(link.greeting.name.partition(":")[0] for link in links)

    def worker_host(link: Link) -> WorkerHost:
        cores = link.greeting.cores // neighbours[link.greeting.name.partition(":")[0]]
        mode: Mode = "gpu" if setup.has_gpu else "interpret"
        width = compilers_for(cores, 1) if setup.has_gpu else 1
        return WorkerHost(
            link.greeting.name, functools.partial(RemoteWorker, link), width, mode, [None], link.close
        )

    return list(map(worker_host, links))


class Link:
    """To one actor. It sends each file once, and translates the paths of what it has sent."""

    def __init__(self, actor: Any, greeting: Greeting, setup: Setup) -> None:
        self.actor, self.greeting, self.host, self._setup = actor, greeting, setup.host, setup
        self._lock, self._cases, self._blobs = threading.Lock(), set[str](), set[str]()
        self.moved: list[str] = []
        self._copies = f"{greeting.home}/sources"

    def call(self, method: str, *arguments: Any, limit_s: float = START_LIMIT_S) -> Any:
        try:
            return ray.get(getattr(self.actor, method).remote(*arguments), timeout=limit_s)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, OSError):  # Its disk is full, say.
                raise LostError from None
            raise error.cause from None
        except ray.exceptions.RayError:
            raise LostError from None

    def supply(self, case: wire.Case) -> None:
        with self._lock:
            if case.name in self._cases:
                return
            for blob in {each.blob for each in case.storages if each.blob} - self._blobs:
                with Path(self._setup.blobs, blob).open("rb") as file:
                    self.call("store", {f"tensors/{blob}": file.read(PART_BYTES)})
                    while part := file.read(PART_BYTES):
                        self.call("store", {f"tensors/{blob}": part})
                self._blobs.add(blob)
            if not self.call("has", {str(path): digest(path) for path in sources_of([case])}):
                for folder in folders_of(case):
                    self._send(folder, bool(case.launch.entry and case.launch.entry.library.tree))
            self._cases.add(case.name)

    def close(self) -> None:
        with contextlib.suppress(LostError):
            self.call("close", limit_s=30)
        ray.kill(self.actor)

    def outward(self, text: str) -> str:
        for folder in self.moved:
            for end in '/"':
                text = text.replace(
                    json.dumps(folder)[:-1] + end, json.dumps(self._copies + folder)[:-1] + end
                )
        return text

    def inward(self, text: str) -> str:
        return text.replace(self._copies, "")

    def _send(self, folder: Path, is_whole: bool) -> None:
        if any(folder.is_relative_to(each) for each in self.moved):
            return
        batch, size = {}, 0
        for file, data in contents(folder, is_whole):
            if not any(file.is_relative_to(each) for each in self.moved):
                batch[f"sources{file}"], size = data, size + len(data)
            if size > PART_BYTES:
                self.call("store", batch)
                batch, size = {}, 0
        self.call("store", batch)
        self.moved.append(str(folder))


class RemoteWorker(Worker):
    def __init__(self, link: Link, mode: Mode, gpu: int) -> None:
        self._link, self._mode, self._number = link, mode, next(_serial)
        self._is_closed = self._is_started = False

    def ask(self, request: Any, answer: Any, limit_s: float) -> Any:
        if case := getattr(request, "case", None):
            self._link.supply(case)
        return super().ask(request, answer, limit_s)

    def exchange(self, request: str, limit_s: float) -> str:
        if self._is_closed:
            raise KeyboardInterrupt
        link, self._is_started = self._link, True
        path, cwd = json.loads(link.outward(json.dumps([link.host.path, link.host.cwd])))
        arguments = self._number, self._mode, path, cwd, link.outward(request), limit_s
        return link.inward(link.call("exchange", *arguments, limit_s=limit_s + 2 * START_LIMIT_S))

    def start(self) -> None:
        """It starts with its first request."""

    spawn = start

    def stop(self) -> None:
        if self._is_started:
            self._is_started = False
            with contextlib.suppress(LostError):
                self._link.call("stop", self._number, limit_s=30)

    def close(self) -> None:
        self._is_closed = True
        self.stop()
