"""A profile's GPU time by operator and function. The operators are real, and their kernels are scripted."""

import dataclasses
import re
import sys
import time
from collections import Counter

import torch
from places import CHECKOUT

from hyperloom.agents.kernel.plan.ranking import plan_of
from hyperloom.agents.kernel.plan.steps import Commands
from hyperloom.agents.kernel.plan.tables.aiter import Aiter
from hyperloom.agents.kernel.sources import triage
from hyperloom.runtime import json_records
from hyperloom.runtime.findings import Activity, Findings
from hyperloom.runtime.probe.operator_log import CLOCK_SLACK_NS, OperatorLog
from hyperloom.runtime.wire import Host
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder
from hyperloom.targets import target_named
from hyperloom.workload import process, profile
from hyperloom.workload.workload import command_workload

ELEMENTWISE = "void at::native::vectorized_elementwise_kernel<4, at::native::Functor<float> >(int)"
GEMM = "nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT"


def test_a_kernel_belongs_to_the_operator_that_was_running():
    x = torch.ones(1 << 20)
    with OperatorLog(True, lambda: None) as log:
        x.exp()
        time.sleep(0.01)
        x.tanh()
    names = [each.operator for each in log.operators().uses]
    starts, ends = log._starts, log._ends
    assert [names[log.use_at(each + 1, GEMM)] for each in starts] == ["aten::exp", "aten::tanh"]
    assert names[log.use_at(ends[0] + 1, ELEMENTWISE)] == "aten::exp"
    assert log.use_at(ends[0] + 1, GEMM) is None
    assert log.use_at(ends[0] + 2 * CLOCK_SLACK_NS, ELEMENTWISE) is None


def test_a_live_profile_times_each_product_by_its_shape(tmp_path, monkeypatch):
    layer = torch.nn.Linear(32, 48).bfloat16()
    inputs = [torch.ones(rows, 32).bfloat16() for rows in (8, 1024, 1024, 1024)]
    with torch.no_grad(), OperatorLog(True, lambda: None) as log:
        for x in inputs:
            layer(x)
    launched = Counter(log.use_at(start + 1, GEMM) for start in log._starts)
    activities = tuple(Activity(GEMM, calls, 10.0 * calls, None, (), use) for use, calls in launched.items())
    findings = Findings(Host("", "", (), ()), activities=activities, operators=log.operators())
    sent = json_records.loads(Findings, json_records.dumps(findings))
    monkeypatch.setattr(profile, "observe", lambda *_: process.Observed(processes=(sent,), warnings=()))
    settings = Settings(cache_dir=None, target="H100")
    found = profile.profile_workload(
        command_workload([sys.executable], settings), settings, RunFolder.create(tmp_path), True
    )
    plan = plan_of(triage(found, settings).kernels, found, Aiter((), target_named("H100")), Commands(""))
    gemms = [(each.m, each.n, each.k, each.dtype, each.calls, each.time_us) for each in plan.opportunities]
    assert gemms == [(1024, 48, 32, "bf16", 3, 30), (8, 48, 32, "bf16", 1, 10)]
    assert all(each.forms[0].has_bias and each.floor_us for each in plan.opportunities)


def test_time_goes_to_chains_and_functions_and_not_to_set_up(tmp_path, monkeypatch):
    def with_kernels(findings):
        activities = [
            Activity(
                GEMM if "mm" in use.operator else ELEMENTWISE, use.calls, 100.0 * use.calls, None, (), number
            )
            for number, use in enumerate(findings.operators.uses)
            if not use.is_view
        ]
        launched.extend(activities)
        return dataclasses.replace(findings, activities=tuple(activities))

    def observe(*arguments):
        observed = process.observe(*arguments)
        return observed.model_copy(update={"processes": tuple(map(with_kernels, observed.processes))})

    launched, settings = [], Settings(cache_dir=None, target="B200")
    monkeypatch.setattr(profile, "observe", observe)
    workload = command_workload(
        [sys.executable, str(CHECKOUT / "examples/eager_blocks.py"), "small"], settings
    )
    found = triage(profile.profile_workload(workload, settings, RunFolder.create(tmp_path), True), settings)
    kernels = {each.name: each for each in found.kernels}
    assert ELEMENTWISE not in kernels and kernels[GEMM].kind == "vendor_library"
    [left] = [
        each
        for name, each in kernels.items()
        if re.fullmatch(r"aten::\w*attention\w* in Block.forward", name)
    ]
    assert (left.kind, left.symbol, left.calls) == ("aten_native", ELEMENTWISE, 6)
    [norm] = [each for name, each in kernels.items() if name.startswith("RMSNorm.forward:")]
    # Of its twelve calls, six are inside the chain that starts with the residual's sum.
    assert (norm.kind, norm.calls, norm.time_us) == ("chain", 6, 6 * 8 * 100)
    assert abs(sum(each.share for each in found.kernels) - 1) < 1e-9
    set_up_ms = (sum(each.time_us for each in launched) - sum(each.time_us for each in found.kernels)) / 1000
    assert set_up_ms > 0 and any(
        f"{set_up_ms:.1f} ms of GPU time is left out" in each for each in found.warnings
    )
