"""Adds a kernel to the run for each GEMM that has a candidate, or a row in the table that `verify` brought.

A profile lists device kernels, and a row is for a key. So such a kernel is listed last, and takes the time
of its calls from the library's kernels.
"""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.gemm import shapes
from hyperloom.agents.kernel.plan.ranking import gpu_time_us
from hyperloom.errors import InputError
from hyperloom.orchestrator.assignment import MOST_KERNELS
from hyperloom.orchestrator.progress import Progress
from hyperloom.orchestrator.state import RunState
from hyperloom.orchestrator.supplied_patches import Given
from hyperloom.patches.gemm_tables import sizes_of
from hyperloom.records.judging import Recording
from hyperloom.records.triage import Kernel, Usage
from hyperloom.runtime.loading.gemm_rows import ENABLED
from hyperloom.runtime.wire import Case, Host
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder
from hyperloom.text import counted
from hyperloom.workload.capture import prune
from hyperloom.workload.gemms import LOG, record_gemms
from hyperloom.workload.process import WorkloadError
from hyperloom.workload.workload import Workload

SUBJECT = "gemm"
REASON = "A GEMM of the vendor's library, which a row of a table can steer."
IS_ON = f"TunableOp is on already, so there is no default to compare with; unset {ENABLED}"


def require_default_gemms(workload: Workload) -> None:
    """Which given rows are compared with."""
    if not workload.conditions.measured:
        raise InputError("a GEMM's row can be judged only on its GPU, whose library has the solution")
    if os.environ.get(ENABLED) == "1":
        raise InputError(IS_ON)


@dataclass
class Gemms:
    workload: Workload
    given: Sequence[Given]
    settings: Settings
    folder: RunFolder
    progress: Progress

    def __post_init__(self) -> None:
        self._rows = {each.gemm_key: each for each in self.given if each.gemm_key}
        self._target, self._warnings = self.workload.conditions.target, list[str]()

    def added_to(self, state: RunState) -> RunState:
        kernels = state["triage"].kernels
        usages = shapes.by_key(state["profile"].usages, kernels, self._target)
        keys = list(self._rows) if self.given else self._with_candidates(usages, kernels)
        if keys:
            host, cases = self._recorded(keys)
            state = self._with_kernels(state, host, cases, usages) if host else state
            captured = state["capture"]
            prune(self.folder.blobs, [*captured.recordings.values(), *captured.choosers.values()])
        warnings = (*state["capture"].warnings, *self._warnings)
        return state | {"capture": state["capture"].model_copy(update={"warnings": warnings})}

    def _with_candidates(self, usages: dict[str, list[Usage]], kernels: Sequence[Kernel]) -> list[str]:
        conditions = self.workload.conditions
        if "gemm" not in self.settings.backends or not conditions.measured:
            return []
        keys = shapes.with_candidates(usages, gpu_time_us(kernels) or 0, conditions, self.settings)
        if keys and os.environ.get(ENABLED) != "1":
            return keys
        if keys:
            cause = IS_ON
        elif not shapes.has_other_solutions(conditions):
            cause = f"torch {conditions.torch} has no other solution on CUDA, and no shape suits our kernel"
        elif usages:
            cause = "each shape is near its floor, or takes too little of the time"
        else:
            cause = "the profile has no product of torch's with its shapes; for an engine, add --trace"
        self.progress.done(SUBJECT, f"nothing to try: {cause}")
        if keys or self.settings.backends == ("gemm",):
            self._warnings.append(f"No GEMM is tuned: {cause}.")
        return []

    def _recorded(self, keys: Sequence[str]) -> tuple[Host | None, dict[str, list[Case]]]:
        """The most work first."""
        self.progress.stage(SUBJECT, f"recording calls to {counted(len(keys), 'GEMM')}")
        try:
            process, warnings = record_gemms(
                self.workload, set(filter(None, map(sizes_of, keys))), self.settings, self.folder
            )
        except WorkloadError as error:
            process, warnings = None, (f"With its GEMMs watched, the workload {error.what}. See {LOG}.",)
        found, wanted = defaultdict[str, list[Case]](list), set(keys)
        for case in sorted(process.cases if process else (), key=lambda case: -_work(case)):
            if (key := shapes.key_of(shapes.call_of(case), self._target)) in wanted:
                found[key].append(case)
        self._warnings += warnings
        if missed := [key for key in keys if key not in found]:
            self._warnings.append(
                f"No call was recorded for {len(missed):,} of {counted(len(keys), 'GEMM row')}, such as "
                f"{missed[0]}. Those are neither judged nor exported."
            )
        if len(found) > MOST_KERNELS:
            self._warnings.append(
                f"Of {len(found)} GEMM rows that the workload meets, the {MOST_KERNELS} with the most work "
                "were judged. Give the others in a table of their own."
            )
        self.progress.done(SUBJECT, f"recorded {counted(len(found), 'GEMM')}")
        return process.host if process else None, dict(list(found.items())[:MOST_KERNELS])

    def _with_kernels(
        self, state: RunState, host: Host, cases: Mapping[str, list[Case]], usages: Mapping[str, list[Usage]]
    ) -> RunState:
        profile, selection, captured = state["profile"], state["selection"], state["capture"]
        kernels, gpu_us = list(state["triage"].kernels), gpu_time_us(state["triage"].kernels)
        chosen, variants = dict(selection.chosen), dict(selection.variants)
        recordings, listed = dict(captured.recordings), list(profile.usages)
        for key, own in cases.items():
            name = chosen[len(kernels)] = _name(own[0], [each.name for each in kernels])
            if row := self._rows.get(key):
                variants[len(kernels)] = row.variant(row.diff, self.folder.path.absolute())
            named = [dataclasses.replace(case, name=f"{name}/{number}") for number, case in enumerate(own, 1)]
            recordings[name] = Recording.of(named)
            calls, operators = sum(each.calls for each in own), (shapes.call_of(own[0]),)
            used = usages.get(key) or [Usage(kernel=name, calls=calls, time_us=0, operators=operators)]
            kernels = [*(_without(each, used, name) for each in kernels), _kernel(name, key, used, gpu_us)]
            taken = set(map(id, used))
            listed = [each for each in listed if id(each) not in taken]
            listed += [each.model_copy(update={"kernel": name}) for each in used]
        return state | {
            "profile": profile.model_copy(update={"usages": tuple(listed)}),
            "triage": state["triage"].model_copy(update={"kernels": tuple(kernels)}),
            "selection": selection.model_copy(update={"chosen": chosen, "variants": variants}),
            "capture": captured.model_copy(update={"recordings": recordings, "host": captured.host or host}),
        }


def _work(case: Case) -> float:
    return case.calls * shapes.product_in(case).work.flops


def _name(case: Case, taken: Sequence[str]) -> str:
    product = shapes.product_in(case)
    title = product.shape.title + (" with bias" if product.form.has_bias else "")
    namesakes = sum(each == title or each.startswith(f"{title}, form ") for each in taken)
    return f"{title}, form {namesakes + 1}" if namesakes else title


def _kernel(name: str, key: str, usages: Sequence[Usage], gpu_us: float | None) -> Kernel:
    time_us = sum(each.time_us for each in usages)
    return Kernel(
        name=name,
        calls=round(shapes.calls_of(usages)),
        time_us=round(time_us, 3),
        share=time_us / gpu_us if gpu_us and time_us else None,
        operation=usages[0].operators[0].name,
        kind="vendor_library",
        status="non_patchable",
        source=None,
        method=None,
        reason=REASON,
        gemm_key=key,
    )


def _without(kernel: Kernel, usages: Sequence[Usage], taker: str) -> Kernel:
    own = [each for each in usages if each.kernel == kernel.name]
    if not own or not kernel.time_us:
        return kernel
    time_us = max(0, kernel.time_us - sum(each.time_us for each in own))
    calls = max(0, round(kernel.calls - sum(each.calls for each in own)))
    fields = {
        "calls": calls,
        "timed_with": kernel.timed_with if calls else taker,
        "time_us": round(time_us, 3),
        "share": kernel.share and kernel.share * time_us / kernel.time_us,
    }
    return kernel.model_copy(update=fields)
