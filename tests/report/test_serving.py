import pytest

from hyperloom.records.domain import Domain, Pattern, Size, SizeRange
from hyperloom.records.judging import BatchResult, Interval, PatchedLaunches, Validation
from hyperloom.records.run import Dispatched
from hyperloom.records.triage import Source
from hyperloom.report.serving import engine_lines, served_lines
from hyperloom.runtime.findings import Batch

SLOTS = 'getattr(getattr(self, "slots", None), "gpu", None)'


def row(low, high=None, name="x"):
    rows = Size(variables=("n",)) if high else Size(factor=low)
    tensor = Pattern(kind="tensor", value="float32", shape=(rows, Size(factor=64)))
    return Domain(arguments={name: tensor}, sizes={"n": SizeRange(low=low, high=high)} if high else {})


def sizes_served(*rows):
    [line] = served_lines([Dispatched.model_construct(name="k", kind="triton", domain=rows, served=1.0)])
    return line.removeprefix("The patch for k serves about 100% of its calls, at ")


def test_rows_of_one_size_are_listed_beside_the_ranges():
    rows = row(1), row(17, 32), row(2), row(9, 16), row(100)
    assert sizes_served(*rows) == "x.shape[0] from 1 to 2 and from 9 to 32 and of 100."


def test_fused_patches_that_serve_all_their_calls_share_a_line():
    shares = {"norm": 1.0, "rope": 0.999, "gate": 0.5}
    kernels = [
        Dispatched.model_construct(name=name, kind="chain", domain=(), served=share)
        for name, share in shares.items()
    ]
    together, alone = served_lines(kernels)
    assert together.startswith("The 2 fused patches serve about 100%")
    assert alone == "The patch for gate serves about 50% of its calls."


@pytest.mark.parametrize(
    ("patched", "said"),
    [
        ({"decode": 0, "moe": 9}, "served none of the engine's launches"),
        ({"decode": 0, "decode_rewritten": 9}, "serves about 100%"),
        ({"moe": 9}, "serves about 100%"),  # Compiled code is not launched from Python.
    ],
)
def test_a_patch_that_the_engine_never_ran_is_not_said_to_serve_its_calls(patched, said):
    source = Source(path="attention.py", line=1, function="decode")
    kernel = Dispatched.model_construct(name="decode", kind="triton", source=source, domain=(), served=1.0)
    launches = [PatchedLaunches(kernel=name, patched=count, total=9) for name, count in patched.items()]
    [line] = served_lines([kernel], launches)
    assert said in line


def test_an_attribute_is_named_as_the_launcher_writes_it():
    assert sizes_served(row(9, 16, SLOTS)) == "self.slots.gpu.shape[0] from 9 to 16."


@pytest.mark.parametrize(("high", "starts", "is_said"), [(0.9, 1, True), (1.1, 1, False), (0.9, 3, False)])
def test_a_loss_that_one_start_of_each_side_cannot_settle_is_pointed_out(high, starts, is_said):
    times = (1.0,) * starts
    batches = tuple(
        BatchResult(batch=Batch(prompts, 64, 1), original_s=times, patched_s=times, gain=gain)
        for prompts, gain in (
            (8, Interval(estimate=1.4, low=1.3, high=1.5)),
            (1, Interval(estimate=0.8, low=0.7, high=high)),
        )
    )
    lines = engine_lines(Validation(batches=batches, original=times, patched=times))
    assert any("were slower" in line for line in lines) == is_said
