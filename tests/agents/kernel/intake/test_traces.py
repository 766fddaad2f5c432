import json
import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hyperloom.agents.kernel.intake import read_inputs, read_profile
from hyperloom.errors import InputError

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)


def costs(profile):
    return {kernel.name: (kernel.calls, kernel.time_us) for kernel in profile.kernels}


def launchers(profile):
    return {kernel.name: kernel.launcher and kernel.launcher.function for kernel in profile.kernels}


def site(function, **more):
    return {"stack": [f"lib/ops.py(1): {function}"], **more}


@pytest.mark.parametrize("cuda", [False, True])
def test_a_kernel_is_tied_to_its_launcher_in_any_event_order(write, new_trace, cuda):
    trace = new_trace(cuda)
    stack = ["model.py(1): forward", "torch/_ops.py(5): __call__", "lib/norm.py(9): norm", *trace.TRITON]
    trace.launch("_norm", 30, stack=stack, op="lib::norm", dims=[[8, 64]])
    trace.launch("_norm", 50, stack=stack, op="lib::norm", dims=[[16, 64]])
    trace.launch("add", 10, stack=["model.py(1): forward"], op="aten::add")
    trace.span("python_function", "other_thread.py(1): poll", 139, 3, tid=2)
    trace.span("gpu_user_annotation", "step", 0, 900)
    trace.span("gpu_memcpy", "Memcpy DtoH", 90, 10)
    random.Random(0).shuffle(trace.events)

    profile = read_profile(write("t.json.gz", trace.document))
    assert costs(profile) == {"_norm": (2, 80), "add": (1, 10)}
    norm, add = profile.kernels
    assert (norm.launcher.path, norm.launch, norm.operation, norm.share) == (
        "lib/norm.py",
        "triton",
        "lib::norm",
        0.8,
    )
    assert [frame.function for frame in norm.callers] == ["forward"]
    assert [[(each.shape, each.dtype) for each in call] for call in norm.shapes] == [
        [((16, 64), "bf16")],
        [((8, 64), "bf16")],
    ]
    assert (add.launch, norm.other_launchers) == ("native", ())
    assert (profile.vendor, profile.warnings) == ("nvidia" if cuda else "amd", ())


def test_sampling_sees_both_shapes_of_a_kernel_that_alternates(write, new_trace):
    trace = new_trace()
    for step in range(1024):
        trace.launch("k", op="lib::k", dims=[[step % 2]])
    assert len(read_profile(write("t.json", trace.document)).kernels[0].shapes) == 2


@pytest.mark.parametrize("cuda", [False, True])
@pytest.mark.parametrize("folder", ["capture_traces", "elsewhere"])
def test_replayed_launchers_come_from_the_capture(write, new_trace, cuda, folder):
    capture = (
        new_trace(cuda).record("a", **site("warm_up")).capture(("a", site("first")), ("b", site("second")))
    )
    given = write(f"{folder}/bs_1_rank0.json.gz", capture.document).parent
    path = write("t.json", new_trace(cuda).replay("a", "b").replay("a", "b").document)
    if folder == "elsewhere":
        hidden = read_profile(path)
        assert launchers(hidden) == {"a": None, "b": None}
        assert "100% of kernel time. Pass the capture traces with --capture" in hidden.warnings[0]
    profile = read_profile(path, given if folder == "elsewhere" else None)
    assert (launchers(profile), profile.warnings) == ({"a": "first", "b": "second"}, ())


def test_unnamed_launches_are_not_paired_with_a_replay_of_another_length(write, new_trace):
    write("capture_traces/c.json", new_trace(cuda=True).capture(("a", site("first"))).document)
    profile = read_profile(write("t.json", new_trace(cuda=True).replay("x", "a").document))
    assert launchers(profile) == {"x": None, "a": None}
    assert "do not match" in profile.warnings[0]


def test_shapes_come_from_the_smallest_captured_batch_that_holds_the_step(write, new_trace):
    for batch in (64, 8, 32):
        capture = new_trace().capture(("a", site("f", op="lib::a", dims=[[batch]])))
        write(f"capture_traces/{batch}.json", capture.document)
    write(
        "capture_traces/execution_details.json", [{"file": f"{n}.json", "batch_size": n} for n in (64, 8, 32)]
    )
    trace = new_trace().replay("a")
    trace.span("user_annotation", "step[DECODE bs=20]", 0, 500)
    assert read_profile(write("t.json", trace.document)).kernels[0].shapes[0][0].shape == (32,)


def test_a_folder_sums_its_ranks_and_names_what_it_skips(write, new_trace, tmp_path):
    for rank in (0, 1):
        write(f"{rank}.data", new_trace(rank=rank).launch("a").launch("b").document)
    write("fragment.json", new_trace().launch("a").document)
    write("big.json", new_trace().launch("x").capture(*[("a", site("f"))] * 50).document)
    write("broken.json", '{"traceEvents": [{"cat"')
    write("split/part.json", new_trace(rank=5).launch("a").document)
    profile = read_profile(tmp_path)
    assert costs(profile) == {"a": (2, 20), "b": (2, 20)}
    for cause in (
        "fragment.json: it repeats",
        "big.json: it records graph capture",
        "broken.json: truncated",
    ):
        assert cause in " ".join(profile.warnings)


def two_ranks(new_trace):
    """Each gives the other's first id to its second launch."""
    ranks = [new_trace(rank=0), new_trace(rank=1)]
    ranks[0].launch("a", **site("first")).launch("b", **site("second"))
    ranks[1].launch("b", gap=3, **site("second")).launch("a", **site("first"))
    return ranks


def merged(ranks, pid):
    return ranks[0].document | {
        "traceEvents": [{**event, "pid": pid(rank.rank)} for rank in ranks for event in rank.events]
    }


def test_merged_ranks_keep_their_launchers_and_count_once_beside_their_own_files(write, new_trace, tmp_path):
    ranks = two_ranks(new_trace)
    profile = read_profile(write("merged.json", merged(ranks, "[TP0{}] 1".format)))
    assert launchers(profile) == {"a": "first", "b": "second"}
    assert [kernel.other_launchers for kernel in profile.kernels] == [(), ()]
    for rank in ranks:
        write(f"TP-{rank.rank}.json", rank.document)
        assert costs(read_profile(tmp_path)) == costs(profile) == {"a": (2, 20), "b": (2, 20)}


def test_ranks_merged_without_labels_give_no_wrong_launcher(write, new_trace):
    profile = read_profile(write("merged.json", merged(two_ranks(new_trace), int)))
    assert launchers(profile) == {"a": None, "b": None}


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("place", [0, 40, 150])
@pytest.mark.parametrize(
    ("old", "new", "is_lost"),
    [
        ("NAME", '{"mode": "fast"}(3): build', False),
        ("NAME", 'odd " ] quote', False),
        ("NAME", "C:\\users\\", False),
        ("987654", '"long"', True),
        ("987654", "12x", True),
        ("876543", '"id"', True),
    ],
)
def test_one_damaged_event_is_repaired_or_named(write, new_trace, indent, place, old, new, is_lost):
    trace = new_trace()
    for _ in range(75):
        trace.launch("a")
    event = {"ph": "X", "cat": "kernel", "name": "NAME", "pid": 1, "ts": 750, "dur": 987654}
    trace.events.insert(place, event | {"args": {"correlation": 876543}})
    profile = read_profile(
        write("t.json", json.dumps(trace.document, indent=indent).replace(old, new).encode())
    )
    assert costs(profile) == {"a": (75, 750)} | ({} if is_lost else {new: (1, 987654)})
    assert any("Skipped 1 damaged event" in warning for warning in profile.warnings) == is_lost


@pytest.mark.parametrize(
    ("device", "vendor"),
    [({"name": "Tesla V100"}, "nvidia"), ({"name": "", "warpSize": 64}, "amd"), ({}, None)],
)
def test_the_device_tells_the_vendor_where_the_header_does_not(write, new_trace, device, vendor):
    document = {"deviceProperties": [device], "traceEvents": new_trace().run("a").events}
    assert read_profile(write("t.json", document)).vendor == vendor


def test_rocprofv3_keeps_each_processes_ids_apart(write):
    def process(name, nanoseconds):
        start = 1_700_000_000_000_000_001
        dispatch = {
            "start_timestamp": start,
            "end_timestamp": start + nanoseconds,
            "dispatch_info": {"kernel_id": 1},
        }
        return {
            "agents": [{"name": "gfx950"}],
            "buffer_records": {"kernel_dispatch": [dispatch] * 2, "memory_copy": []},
            "kernel_symbols": [{"kernel_id": 1, "demangled_kernel_name": f"{name}.kd"}],
        }

    profile = read_profile(write("r.json", {"rocprofiler-sdk-tool": [process("a", 1501), process("b", 500)]}))
    assert costs(profile) == {"a": (2, 3.002), "b": (2, 1)}


def warnings_of(write, trace):
    return [warning.partition(":")[0] for warning in read_profile(write("t.json", trace.document)).warnings]


def test_a_mostly_idle_trace_is_flagged(write, new_trace):
    assert warnings_of(write, new_trace().launch("a").launch("a", gap=15)) == []
    assert warnings_of(write, new_trace().launch("a").launch("a", gap=500)) == ["Mostly idle"]


@pytest.mark.parametrize(("second_gap", "one_pause"), [(0, True), (400, False)])
def test_one_long_pause_is_told_from_a_starved_gpu(write, new_trace, second_gap, one_pause):
    trace = new_trace().launch("a").launch("a", gap=500).launch("a", gap=second_gap)
    (warning,) = read_profile(write("t.json", trace.document)).warnings
    assert ("one pause" in warning) == one_pause


def test_lost_replays_are_not_mistaken_for_idle_time(write, new_trace):
    trace = new_trace().launch("a").replay().replay().replay().launch("a", gap=500)
    assert warnings_of(write, trace) == ["Under-recorded"]


@pytest.mark.parametrize(("stream", "duration", "corrupt"), [(7, 900, True), (8, 900, False), (7, -5, True)])
def test_a_kernel_that_outlasts_the_next_on_its_stream_is_corrupt(
    write, new_trace, stream, duration, corrupt
):
    trace = new_trace().launch("a").launch("a").launch("a")
    trace.span("kernel", "b", 5, duration, stream, stream=stream)
    assert warnings_of(write, trace) == ["Corrupt durations"] * corrupt


def test_stray_bytes_in_a_name_do_not_lose_the_trace(write, new_trace):
    text = json.dumps(new_trace().launch("aXb", op="Xop").document).encode().replace(b"X", b"\xff\t")
    assert costs(read_profile(write("t.json", text))) == {"a\ufffd b": (1, 10)}


@pytest.mark.parametrize("number", ["inf", "-nan", "NaN", "Infinity"])
def test_numbers_that_json_lacks_do_not_lose_the_trace(write, new_trace, number):
    text = json.dumps(new_trace().launch("inf", op="op", dims=[[8.0, "4"]], bandwidth="X").document)
    (kernel,) = read_profile(write("t.json", text.replace('"X"', number))).kernels
    assert (kernel.name, kernel.shapes[0][0].shape) == ("inf", (8, 4))


def test_a_report_over_its_trace_shows_the_time_left_out(write, report, new_trace):
    trace = (
        new_trace().launch("_unlisted", 70).launch("_listed_kernel", 20).launch("Cijk_A", 10, op="aten::mm")
    )
    rows = [("op", "a.py(1): f", "_listed...", 9), ("aten::mm", "-", "-", 9), ("op", "-", "_absent", 9)]
    profile = read_inputs(report(*rows), write("t.json", trace.document))
    assert [(k.name, k.time_us, bool(k.notes)) for k in profile.kernels] == [
        ("_unlisted", 70, False),
        ("_listed_kernel", 20, True),
        ("Cijk_A", 10, True),
        ("_absent", 9000, True),
    ]
    assert "leaves out 70.0%" in profile.warnings[0]
    assert "_absent" in profile.warnings[1]


awkward = st.lists(
    st.sampled_from(["},{", "]", "[", '"', "\\", "}", "\u00e9", '"traceEvents":[', "k"]), min_size=1
)


@seeded
@given(
    st.lists(st.tuples(awkward.map("".join), st.integers(0, 999)), min_size=1, max_size=6),
    st.integers(1, 60),
    st.sampled_from([None, 1]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.floats(0, 1, exclude_max=True),
)
def test_any_trace_reads_as_json_load_would_and_no_part_of_it_reads(
    write, kernels, repeats, indent, encoding, part
):
    events = [
        {
            "cat": "kernel",
            "name": name,
            "ts": 0,
            "dur": duration,
            "args": {"nested": [{"a": name}, {"b": []}]},
        }
        for name, duration in kernels * repeats
    ]
    decoys = [{"cat": "kernel", "name": "decoy", "dur": 1}] * 3
    text = json.dumps({"before": decoys, "traceEvents": events, "after": decoys}, indent=indent)
    expected = {}
    for event in events:
        calls, time = expected.get(event["name"], (0, 0))
        expected[event["name"]] = calls + 1, time + event["dur"]
    assert costs(read_profile(write("t.json", text.encode(encoding)))) == expected
    with pytest.raises(InputError, match="truncated"):
        read_profile(write("t.json", text[: 1 + int(part * (len(text) - 1))].encode(encoding)))


def test_a_trace_of_many_blocks_loses_no_event(write, new_trace):
    trace = new_trace()
    for step in range(12_000):
        trace.launch(f"k{step % 3}" + "},{" * 20)
    assert list(costs(read_profile(write("t.json.gz", trace.document))).values()) == [(4000, 40_000)] * 3
