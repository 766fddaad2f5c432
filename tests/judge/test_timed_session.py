"""What `confirm` decides from times, on a scripted GPU."""

import json

import pytest
from scripted_gpu import ScriptedGpu

from hyperloom.agents.kernel.backends.tune.emit.forms import GuardedConfig
from hyperloom.agents.kernel.backends.tune.space.knobs import shipped_config
from hyperloom.records.judging import Variant

COMMON, RARE = 100, 12
PROGRAM = f"""
torch.manual_seed(0)
for size in (*({COMMON} for _ in range(50)), {RARE}):
    scale(torch.randn(size))
"""
TIMES_US = {(COMMON, 64): 90, (COMMON, 128): 30, (RARE, 64): 10, (RARE, 128): 15}
"""By size and BLOCK, of which 64 is shipped."""


class Bench:
    def __init__(self, recorded, gpu):
        self.recorded, self.gpu = recorded, gpu
        self.cases = {case.launch.scalars["size"]: case for case in recorded.cases("scale_kernel")}
        self.session = recorded.judge("scale_kernel")

    def tuned(self, *sizes):
        """BLOCK is 128 on the cases of these sizes."""
        form, root = self.recorded.form("scale_kernel"), self.recorded.project.root
        shipped = shipped_config(form.knobs, self.cases[COMMON].launch, self.recorded.conditions.target)
        config = tuple((dict(shipped) | {"BLOCK": 128}).items())
        diff, guard = form.write([GuardedConfig(config, (self.cases[size],)) for size in sizes], root, True)
        return Variant(backend="tune", summary="", diff=diff, root=root, guard=guard, is_mechanical=True)

    def confirm(self, variant):
        self.gpu.timed.clear()
        self.saved = {}
        return self.session.confirm(variant, save=self.saved.__setitem__)

    @property
    def timed(self):
        """The size and BLOCK of each launch that was timed as the variant's."""
        return [key_of(launch) for _, [launch] in self.gpu.timed]


def key_of(launch):
    return launch.scalars["size"], launch.constexprs["BLOCK"]


def overall(common_us, rare_us):
    return (50 * 90 + 10) / (50 * common_us + rare_us)


@pytest.fixture(scope="module")
def bench(new_project):
    with pytest.MonkeyPatch.context() as monkeypatch:
        (gpu := ScriptedGpu(lambda launch: TIMES_US[key_of(launch)])).install(monkeypatch)
        recorded = new_project().record(PROGRAM, "scale_kernel", gpu=True, patience_s=120)
        with recorded:
            yield Bench(recorded, gpu)


def test_one_rare_noisy_case_that_is_unchanged_does_not_void_a_gain(bench, monkeypatch):
    monkeypatch.setattr(bench.gpu, "noise", lambda launch: 0.5 if key_of(launch)[0] == RARE else 0.005)
    verdict = bench.confirm(bench.tuned(COMMON))
    rare = verdict.cases[1]
    assert bench.timed == [(COMMON, 128), (RARE, 64)]
    assert rare.speedup.estimate < 0.95 and rare.variant_us > rare.original_us + 0.5, "it has to look slower"
    assert verdict.decision == "keep", verdict.detail
    assert 2.9 < verdict.speedup.low < overall(30, 10) < verdict.speedup.high < 3.1


def test_a_row_that_loses_is_dropped_and_the_rest_is_confirmed_once_more(bench):
    verdict = bench.confirm(bench.tuned(COMMON, RARE))
    assert verdict.decision == "keep", verdict.detail
    assert bench.timed == [(COMMON, 128), (RARE, 128), (COMMON, 128), (RARE, 64)]
    assert [row.cases for row in verdict.variant.guard.rows] == [(bench.cases[COMMON].name,)]
    assert [list(map(str, each.sizes.values())) for each in verdict.domain] == [["65 to 128"]]
    assert "The shipped code stays on the calls where the variant lost" in verdict.remarks[-1]
    assert [case.variant_us for case in verdict.cases] == pytest.approx([30, 10], rel=0.005)
    assert json.loads(bench.saved["samples.json"])["cases"][1]["variant"][0][0] == pytest.approx(10, rel=0.03)


def test_a_patch_given_to_verify_keeps_its_losing_row_and_is_slower(bench):
    given = bench.tuned(COMMON, RARE).model_copy(update={"backend": "given"})
    verdict = bench.confirm(given)
    assert verdict.decision == "slower" and f"longer on float32[{RARE}]" in verdict.detail
    assert verdict.variant == given and bench.timed == [(COMMON, 128), (RARE, 128)]
    assert verdict.speedup.estimate == pytest.approx(overall(30, 15), rel=0.005)


def test_a_change_that_takes_as_long_is_within_noise(bench):
    no_op = bench.recorded.project.variant("x * factor", "factor * x")
    verdict = bench.confirm(no_op.model_copy(update={"backend": "given"}))
    assert (verdict.decision, verdict.bitwise) == ("within_noise", True), verdict.detail
    assert 0.99 < verdict.speedup.low < 1 < verdict.speedup.high < 1.01
