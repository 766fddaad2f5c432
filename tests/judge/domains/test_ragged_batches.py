"""A guard frees the sequences, their bounds and their prefixes only where a new tile is right."""

import shutil

import pytest
from places import WORKLOADS, workload_module

from hyperloom.judge.domains.patterns import admits, by_parameter, call_of
from hyperloom.patches.diff import apply_diff
from hyperloom.runtime.values import flatten

PROGRAM = """
    from ragged import *
    single(*single_call(9, 20, 11)), prefix(*prefix_call(20, 20)), total(*total_call(20, 20))
    split(*split_call(5, 6, 7, 8, 9, 10, cached=13)), bounds(*bounds_call(100, 9, 20, 11))
    bucket(torch.randn(100), torch.tensor([3])), bucket(torch.randn(40), torch.tensor([3, 1, 2, 2, 1, 7]))
    gather(torch.randn(50), torch.randint(50, (70,))), lora(*lora_call(8))
    told(*prefix_call(20, 20)), state(*state_call(5, 6, 7, 8, 9, 10)), capped(*capped_call(*[12] * 6))
    paged(*paged_call(20, 31)), pooled(*pooled_call()), fresh(*fresh_call(9, 20, 11))
    chosen(torch.randn(50), torch.randint(50, (3, 8))), attend(*attend_call(1e-4))
"""
LAUNCHERS = [
    "single",
    "prefix",
    "total",
    "split",
    "bounds",
    "bucket",
    "gather",
    "lora",
    "told",
    "state",
    "capped",
    "paged",
    "pooled",
    "chosen",
    "attend",
    "fresh",
]
BESIDE_THE_ORIGINAL = """
    import os, types
    os.environ["TRITON_INTERPRET"] = "1"
    import torch, ragged, {name}_patched as patched
    torch.cuda.is_available, torch.cuda.current_device, torch.version.hip = lambda: True, lambda: 0, "7"
    torch.cuda.get_device_properties = lambda *_: types.SimpleNamespace(gcnArchName="gfx950")
    torch.manual_seed(0)
    call = ragged.{call}
    torch.testing.assert_close(patched.{name}(*call), ragged.{name}(*call), atol=1e-3, rtol=1e-3)
"""


@pytest.fixture(scope="module")
def recorded(new_project):
    project = new_project()
    shutil.copy(WORKLOADS / "ragged.py", project.root)
    with project.record(PROGRAM, *(f"{each}_kernel" for each in LAUNCHERS)) as recorded:
        yield recorded


@pytest.fixture(scope="module")
def ragged():
    return workload_module("ragged")


def with_tiles_of_32(recorded, name, tile):
    cases = recorded.cases(f"{name}_kernel")
    variant = recorded.tuned_on_each([(case, {tile: 32}) for case in cases], recorded.form_of(cases))
    verdict = recorded.judge(f"{name}_kernel").confirm(variant)
    assert verdict.decision == "unmeasured", verdict.detail
    return verdict


@pytest.mark.parametrize(
    ("name", "tile", "call"),
    [
        pytest.param("single", "BLOCK", "roomy_single_call(48)", id="a flag for one sequence of whole tiles"),
        pytest.param("prefix", "STEP", "prefix_call(20, 20, cached=48)", id="a prefix of whole old tiles"),
        pytest.param("total", "BLOCK", "total_call(20, 20, cached=256)", id="a loop that no trial enters"),
        pytest.param("told", "STEP", "prefix_call(20, 20, cached=1500)", id="a list whose length is read"),
        pytest.param("split", "STEP", "split_call(20, 20, cached=400)", id="a bound for few sequences"),
        pytest.param("bounds", "STEP", "bounds_call(256, 9, 20, 11)", id="two bounds that count together"),
    ],
)
def test_a_call_on_which_the_new_tile_is_wrong_runs_the_shipped_code(recorded, name, tile, call):
    variant, project = with_tiles_of_32(recorded, name, tile).variant, recorded.project
    [file] = apply_diff(variant.diff, variant.root)
    project.write(f"{name}_patched.py", file.text.replace("value.is_cuda", "True"))
    project.python(project.write("both.py", BESIDE_THE_ORIGINAL.format(name=name, call=call)))


@pytest.mark.parametrize(
    ("name", "call"),
    [
        pytest.param("bucket", "torch.randn(100), torch.tensor([3])", id="the recorded call with one index"),
        pytest.param("gather", "torch.randn(50), torch.randint(50, (100,))", id="more indices than rows"),
        pytest.param("lora", "lora_call(7)", id="a table that was one longer by chance"),
        pytest.param("capped", "capped_call(*[11] * 7)", id="more tokens than one sequence can have"),
        pytest.param("state", "state_call(*[7] * 7)", id="slots that exceed the lengths"),
    ],
)
def test_a_call_beside_the_recorded_one_is_served(recorded, ragged, name, call):
    case, arguments = recorded.cases(f"{name}_kernel")[0], eval(call, vars(ragged))
    pattern = by_parameter(case, call_of(case, False, flatten((arguments, {}))[0]))
    assert any(admits(domain, pattern) for domain in with_tiles_of_32(recorded, name, "BLOCK").domain)


def test_new_prompts_are_also_tried_after_a_prefix_that_only_their_lengths_tell_of(recorded):
    session = recorded.judge("paged_kernel")
    assert session.confirm(recorded.tuned("paged_kernel", STEP=8)).checked
    verdict = session.confirm(recorded.tuned("paged_kernel", STEP=32))
    assert verdict.decision == "wrong" and "longer indices or lengths" in verdict.detail


def test_a_pool_whose_pages_lie_apart_grows_no_further_than_its_offsets_reach(recorded, monkeypatch):
    monkeypatch.setattr("hyperloom.judge.domains.spare.MOST_ELEMENTS", 32 * 3000)
    [domain] = recorded.judge("paged_kernel").confirm(recorded.tuned("paged_kernel", STEP=8)).domain
    assert domain.arguments["keys"].shape[0].within.high == 3000


def test_other_indices_are_tried_on_a_pool_that_is_mostly_unused(recorded):
    verdict = recorded.judge("pooled_kernel").confirm(recorded.tuned("pooled_kernel", STEP=32))
    assert verdict.decision == "wrong" and "indices or lengths" in verdict.detail


def test_an_edit_must_keep_the_check_for_a_padded_row_of_choices(recorded):
    session = recorded.judge("chosen_kernel")
    edit = recorded.project.variant(", chosen >= 0, 0.0", "", file="ragged.py")
    verdict = session.confirm(session.guarded(edit))
    assert verdict.decision == "wrong" and "padded indices" in verdict.detail


def test_wrong_keys_show_although_dummy_weights_make_every_score_zero(recorded):
    session = recorded.judge("attend_kernel")
    edit = recorded.project.variant("tl.load(k_ptr + slots)", "tl.load(k_ptr + places)", file="ragged.py")
    verdict = session.confirm(session.guarded(edit))
    assert verdict.decision == "wrong" and "shuffled indices" in verdict.detail


def test_a_table_that_is_read_past_its_end_does_not_crash_the_original_among_random_values(project):
    """Whether the table has to grow with the sequences shows only by trying. A crash costs a new process."""
    shutil.copy(WORKLOADS / "ragged.py", project.root)
    program = """
        from ragged import *
        x, offsets, keys, totals, pages = paged_call(20, 31)
        paged(x * 1e-4, offsets, keys, totals + 40, pages)
    """
    with project.record(program, "paged_kernel") as recorded:
        session = recorded.judge("paged_kernel")
        [domain] = session.confirm(recorded.tuned("paged_kernel", STEP=8)).domain
        assert domain.arguments["pages"].shape[0].variables == domain.arguments["totals"].shape[0].variables
        assert not session.tools.prover.examiner._crashes.total()


@pytest.mark.parametrize(
    ("recorded_with", "later_with"),
    [
        pytest.param("room=1930", "room=1570", id="a graph's list of slots"),
        pytest.param("", "", id="a list that grows with the contexts"),
        pytest.param("rows=70", "rows=430", id="a pool that is full"),
    ],
)
def test_contexts_longer_than_recorded_are_served_only_by_an_edit_that_is_right_there(
    project, ragged, recorded_with, later_with
):
    shutil.copy(WORKLOADS / "ragged.py", project.root)
    program = f"from ragged import *; decode(*decode_call(30, 40, {recorded_with}))"
    with project.record(program, "decode_kernel") as recorded:
        session, [case] = recorded.judge("decode_kernel"), recorded.cases("decode_kernel")
        later = eval(f"decode_call(30, 400, {later_with})", vars(ragged))
        pattern = by_parameter(case, call_of(case, False, flatten((later, {}))[0]))

        def serves(end):
            loop = "for begin in range(first, {}, STEP)"
            edit = project.variant(loop.format("last"), loop.format(end), file="ragged.py")
            verdict = session.confirm(session.guarded(edit))
            return verdict.decision == "unmeasured" and any(admits(each, pattern) for each in verdict.domain)

        assert serves("tl.maximum(first, last)")
        assert not serves("tl.minimum(last, first + 300)")


def test_a_count_that_was_one_for_every_row_is_tried_higher(project):
    shutil.copy(WORKLOADS / "ragged.py", project.root)
    program = "from ragged import *; parted(torch.rand(12, 32), torch.ones(12).int(), torch.zeros(12, 8))"
    with project.record(program, "parted_kernel") as recorded:
        session = recorded.judge("parted_kernel")

        def with_width(text):
            edit = project.variant("tl.cdiv(WIDTH, count)", text, file="ragged.py")
            return session.confirm(session.guarded(edit))

        assert with_width("((WIDTH + count - 1) // count)").checked
        verdict = with_width("tl.where(count > 1, WIDTH // count, tl.cdiv(WIDTH, count))")
        assert verdict.decision == "wrong" and "higher indices" in verdict.detail


def test_a_second_table_of_offsets_grows_with_the_first_although_it_seems_unneeded(recorded):
    """On a GPU, a read past its end goes unseen on its own, and crashes in an engine's buffer."""
    [domain] = with_tiles_of_32(recorded, "fresh", "BLOCK").domain
    offsets, prefixes = (domain.arguments[name].shape[0] for name in ("offsets", "prefixes"))
    assert offsets.variables and prefixes == offsets
