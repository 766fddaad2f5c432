"""The judge widens a guard to what it has tried, and narrows it where a tile goes wrong."""

import shutil

import pytest
from places import WORKLOADS, workload_module

from hyperloom.judge.domains.patterns import admits, by_parameter, call_of
from hyperloom.patches.diff import apply_diff
from hyperloom.runtime.values import flatten

PROGRAM = """
    from sized import *
    even(torch.randn(128)), parts(torch.randn(70))
    grouped(torch.randn(128), torch.randn(4), 32), grouped_by_setting(torch.randn(64), torch.randn(2))
    linear(torch.randn(6, 8), torch.randn(6, 8)), linear(torch.randn(3, 12, 8), torch.randn(2, 8))
    paged(*paged_call(6)), varlen(*varlen_call(9, 20, 11)), experts(*experts_call(6))
    grouped_by_splat(torch.randn(64), torch.randn(2)), tiled(torch.zeros(6, 12))
    Layer().forward(torch.zeros(1))
    by_page(torch.randn(20, 4), torch.arange(12).view(3, 4), torch.tensor([4, 3, 4]))
    slots(torch.randn(3), torch.tensor([5, 1, 2]), torch.zeros(9))
    Server(200).negate(torch.randn(200))
    prefill(*varlen_call(24)), extend(*extend_call(20, 20))
    per_head(torch.randn(8, 3, 8), torch.randn(3, 8, 1), torch.zeros(8, 3, 8)), fragile(torch.zeros(100))
"""
KERNELS = [
    "even",
    "parts",
    "grouped",
    "linear",
    "paged",
    "varlen",
    "experts",
    "negate",
    "by_page",
    "slots",
    "tiled",
    "shared",
    "prefill",
    "extend",
    "per_head",
    "fragile",
]


@pytest.fixture(scope="module")
def recorded(new_project):
    project = new_project()
    shutil.copy(WORKLOADS / "sized.py", project.root)
    with project.record(PROGRAM, *(f"{each}_kernel" for each in KERNELS)) as recorded:
        yield recorded


@pytest.fixture(scope="module")
def sized():
    return workload_module("sized")


def confirmed(recorded, kernel, place=0, **changes):
    case = recorded.cases(f"{kernel}_kernel")[place]
    form = recorded.form_of([case])
    verdict = recorded.judge(f"{kernel}_kernel").confirm(recorded.tuned_on(case, form, **changes))
    assert verdict.decision == "unmeasured", verdict.detail
    [domain] = verdict.domain

    def serves(*arguments):
        return admits(domain, by_parameter(case, call_of(case, False, flatten((arguments, {}))[0])))

    return verdict, {name: span.values for name, span in domain.sizes.items()}, serves


def test_a_flag_of_the_old_tile_leaves_only_the_multiples_of_the_new_one(recorded):
    assert confirmed(recorded, "even", BLOCK=8)[1] == {"n": range(65, 129)}
    assert confirmed(recorded, "even", BLOCK=32)[1] == {"n": range(96, 129, 32)}


def test_a_range_ends_where_a_workspace_that_the_launcher_computes_would_overflow(recorded):
    verdict, sizes, _ = confirmed(recorded, "parts", BLOCK=16)
    assert sizes == {"n": range(65, 97)} and "n from 65 to 96" in verdict.remarks[0]


def test_a_scalar_that_shapes_the_work_is_pinned_and_a_scale_for_each_group_follows(recorded, sized):
    verdict, _, serves = confirmed(recorded, "grouped", BLOCK=32)
    zeros = sized.torch.zeros
    assert serves(zeros(97), zeros(4), 32) and serves(zeros(96), zeros(3), 32) and verdict.bitwise
    assert not serves(zeros(128), zeros(4), 8) and not serves(zeros(128), zeros(4).half(), 32)


def test_a_width_that_equals_the_token_count_does_not_follow_it(recorded, sized):
    _, _, serves = confirmed(recorded, "per_head", BLOCK=8)
    zeros = sized.torch.zeros
    assert serves(zeros(5, 3, 8), zeros(3, 8, 1), zeros(5, 3, 8))
    assert not serves(zeros(5, 3, 5), zeros(3, 5, 1), zeros(5, 3, 5))


def test_an_original_that_keeps_crashing_at_other_sizes_is_pinned(recorded, monkeypatch):
    monkeypatch.setattr("hyperloom.judge.examiner.MOST_CRASHES", 2)
    verdict, sizes, _ = confirmed(recorded, "fragile", BLOCK=32)
    assert sizes == {} and "crashed at 2 other sizes" in verdict.warnings[0]
    assert (recorded.project.root / "crashes").read_text() == "xx"


def test_a_setting_that_the_kernel_is_given_is_pinned(recorded):
    verdict, _, _ = confirmed(recorded, "grouped", 1, BLOCK=32)
    [file] = apply_diff(verdict.variant.diff, verdict.variant.root)
    assert "`group` must be as recorded" in verdict.remarks[0]
    assert 'if grouped_config and group != grouped_config.pop("if group"):' in file.text
    assert "never timed" in file.text and "Tuned" not in file.text


def test_a_setting_in_a_dict_is_pinned(recorded):
    verdict, _, _ = confirmed(recorded, "grouped", 2, BLOCK=32)
    assert 'SETTINGS.get("group", grouped_config["if group"]) !=' in verdict.variant.diff


def test_a_tile_that_is_right_only_for_the_recorded_indices_is_wrong(recorded):
    assert confirmed(recorded, "by_page", STEP=2)[0].checked
    verdict = recorded.judge("by_page_kernel").confirm(recorded.tuned("by_page_kernel", STEP=8))
    assert verdict.decision == "wrong" and "longer indices or lengths" in verdict.detail


def test_an_edit_must_keep_the_check_for_a_padded_token(recorded):
    session = recorded.judge("slots_kernel")
    verdict = session.confirm(session.guarded(recorded.project.variant(", slot >= 0", "", file="sized.py")))
    assert verdict.decision == "wrong" and "negative indices" in verdict.detail


def test_equal_literals_are_tiles_of_their_own(recorded):
    assert confirmed(recorded, "tiled", BLOCK_M=8, BLOCK_N=2)[1] == {"n": range(5, 9)}


def test_a_kernel_that_is_also_a_device_function_gets_no_decorator(recorded):
    assert recorded.form("shared_kernel") is None and recorded.form("negate_kernel")


def test_a_weight_with_as_many_rows_as_there_are_tokens_does_not_follow_them(recorded, sized):
    _, _, serves = confirmed(recorded, "linear", ROWS=4)
    zeros = sized.torch.zeros
    assert serves(zeros(7, 8), zeros(6, 8)) and not serves(zeros(7, 8), zeros(7, 8))
    assert not serves(zeros(7, 16)[:, :8], zeros(6, 8))


def test_a_batch_and_its_length_are_both_free(recorded):
    sizes = confirmed(recorded, "linear", 1, ROWS=32)[1]
    assert {3, 4} <= set(sizes["n"]) and set(range(9, 17)) <= set(sizes["m"])


def test_paged_attention_serves_other_batches_pools_and_bounds(recorded, sized):
    _, _, serves = confirmed(recorded, "paged", STEP=8)
    assert [serves(*sized.paged_call(count, 90, seed=count)) for count in range(4, 10)] == [0, 1, 1, 1, 1, 0]


def test_other_sequences_are_served(recorded, sized):
    _, _, serves = confirmed(recorded, "varlen", BLOCK=8)
    assert all(serves(*sized.varlen_call(*each)) for each in [(11, 11, 11), (1, 2, 61), (7, 30, 5, 13)])
    assert not serves(*sized.varlen_call(30, 30, 30))


def test_a_single_sequence_is_served_at_other_lengths(recorded, sized):
    _, _, serves = confirmed(recorded, "prefill", BLOCK=8)
    assert [serves(*sized.varlen_call(length)) for length in (16, 17, 24, 32, 33)] == [0, 1, 1, 1, 0]


def test_a_step_without_cached_prefixes_stands_for_those_with_them(recorded, sized):
    _, _, serves = confirmed(recorded, "extend", BLOCK=8)
    assert serves(*sized.extend_call(30, 9)) and serves(*sized.extend_call(50, cached=400))


def test_a_step_with_cached_prefixes_is_not_served_by_what_fails_on_them(recorded):
    session = recorded.judge("extend_kernel")
    draft = recorded.project.variant("at < end) + total,", "at < end) + 2 * total,", file="sized.py")
    [domain] = session.confirm(session.guarded(draft)).domain
    assert list(map(str, domain.arguments["slots"].shape)) == ["0"]


def test_a_pool_that_is_mostly_unused_does_not_pin_the_sizes(project, sized):
    shutil.copy(WORKLOADS / "sized.py", project.root)
    program = "from sized import *\npaged(*mostly_unused_call(6))"
    with project.record(program, "paged_kernel") as recorded:
        _, _, serves = confirmed(recorded, "paged", STEP=2)
    assert [serves(*sized.mostly_unused_call(sequences)) for sequences in (4, 5, 8, 9)] == [0, 1, 1, 0]


def test_a_buffer_for_as_many_sequences_as_there_are_heads_is_a_pool(project, sized):
    shutil.copy(WORKLOADS / "sized.py", project.root)
    with project.record("from sized import *; buffered(*buffered_call(4, 6))", "buffered_kernel") as recorded:
        *_, serves = confirmed(recorded, "buffered", BLOCK=16)
    assert serves(*sized.buffered_call(3, 6)) and serves(*sized.buffered_call(4, 40))
    assert not serves(*sized.buffered_call(4, 7, heads=7))


def test_no_row_admits_a_call_on_which_the_variant_has_failed(recorded):
    """This edit takes the longest sequence for at most 32 tokens, which a row can tell from `longest`."""
    session = recorded.judge("varlen_kernel")
    edit = recorded.project.variant(
        "cdiv(longest, 16)",
        "cdiv(min(longest, 8 + 24), 16)",
        "BLOCK=16)\n    return out\n\n\ndef varlen_call",
        "BLOCK=16, num_warps=2)\n    return out\n\n\ndef varlen_call",
        "start), at < end)",
        "start) * 1, at < end)",
        file="sized.py",
    )
    [domain] = session.confirm(session.guarded(edit)).domain
    longest = domain.arguments["longest"].size
    assert (longest.within.high if longest.within else longest.factor) <= 32


def test_experts_are_served_with_routes_that_are_sorted_for_other_tokens(recorded, sized):
    _, _, serves = confirmed(recorded, "experts", COLUMNS=16)
    assert [serves(*sized.experts_call(tokens)) for tokens in range(4, 10)] == [0, 1, 1, 1, 1, 0]


def test_a_bare_launch_gets_a_range_too(recorded):
    assert confirmed(recorded, "negate", num_warps=8)[1] == {"n": range(129, 257)}


@pytest.fixture(scope="module")
def engine(new_project):
    project = new_project()
    shutil.copy(WORKLOADS / "sized.py", project.root)
    program = """
        from sized import *
        step(*step_call(30, 30)), step(*step_call(1, 1, 1, 1, 1, 50, cached=9)), step(*step_call(24))
        step(*step_call(*[1] * 8, cached=20))
    """
    with project.record(program, "step_kernel") as recorded:
        yield recorded


def configs_of(engine, sized, tiles):
    """From a step to the tiles of the rows that serve it. `tiles` has one for each case, by its tokens."""
    cases = engine.cases("step_kernel")
    by_tokens = {case.launch.tensors["q_ptr"].shape[0]: case for case in cases}
    changes = [(by_tokens[tokens], {"BLOCK": tile}) for tokens, tile in tiles.items()]
    variant = engine.tuned_on_each(changes, engine.form_of(cases))
    rows = engine.judge("step_kernel").confirm(variant).variant.guard.rows

    def served(*queries, cached=0):
        arguments = flatten((sized.step_call(*queries, cached=cached), {}))[0]
        call = by_parameter(cases[0], call_of(cases[0], False, arguments))
        return [row.config["BLOCK"] for row in rows if admits(row.domain, call)]

    return served


def test_a_step_is_served_however_its_tokens_are_shared_among_sequences(engine, sized):
    served = configs_of(engine, sized, {60: 8, 55: 8, 24: 4, 8: 2})
    for count in range(8):
        assert served(*[1] * count, 40, cached=30) == [8] and served(*[1] * count, 20, cached=70) == [4]
    assert [served(*[1] * count, cached=5) for count in (4, 5, 7, 8)] == [[], [2], [2], [2]]
    assert not served(70)


def test_an_edit_that_goes_wrong_from_an_odd_number_of_sequences_on_is_not_served_there(engine):
    wrong = "tl.load(scale_ptr) * (1 + (tl.num_programs(0) % 2) * (sequence // 4))"
    session = engine.judge("step_kernel")
    draft = engine.project.variant("key * tl.load(scale_ptr)", f"key * {wrong}", file="sized.py")
    counts = [domain.sizes.get("m") for domain in session.confirm(session.guarded(draft)).domain]
    assert counts and not any(5 in span.values or 7 in span.values for span in counts if span)


def test_a_row_leaves_the_sequences_of_another_config_to_that(engine, sized):
    served = configs_of(engine, sized, {60: 8, 55: 32})
    assert served(30, 30) == [8] and served(1, 1, 1, 1, 1, 50, cached=9) == [32]
    assert served(60) == [8] and served(*[1] * 7, 50) == [32]
