"""A run of the workload that records its matrix products, apart from the run that records its kernels."""

from collections.abc import Collection

from hyperloom.runtime.findings import Findings, Plan
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder
from hyperloom.workload.process import observe
from hyperloom.workload.workload import Workload

LOG = "capture-gemms.log"


def record_gemms(
    workload: Workload, sizes: Collection[tuple[int, int, int]], settings: Settings, folder: RunFolder
) -> tuple[Findings | None, tuple[str, ...]]:
    """The busiest process, which stands for all ranks, and the warnings. `sizes` are M, N and K."""
    conditions, cap_bytes = workload.conditions, settings.capture_cap_mb << 20
    plan = Plan("record", workload.execution, conditions.target, (), cap_bytes, gemms=tuple(sorted(sizes)))
    command = (*workload.command, *conditions.eager_flags)
    observed = observe(workload, command, plan, folder.logs / LOG, settings, folder.blobs)
    busiest = max(observed.processes, key=lambda each: sum(case.calls for case in each.cases), default=None)
    return busiest, observed.warnings
