import json

import pytest

from hyperloom.agents.kernel.intake.formats import detect_format
from hyperloom.agents.kernel.replay import replay
from hyperloom.errors import InputError
from hyperloom.settings import Settings

ANALYSIS = "earlier/session/kernel-agent/runs/id/20260101T000000Z_tl-0"


def candidate(number, kernel, reusable, source):
    fields = {
        "kernel_id": f"k{number}",
        "name": "lib::op",
        "device_kernel_name": kernel,
        "duration_us": number,
    }
    return fields | {"reusable_native_kernel": reusable, "source_file": source, "skip_reason": ""}


def own_run(source, **more):
    seen = {"path": str(source), "line": 1, "function": "_toy"}
    kernel = {"name": "_toy", "calls": 1, "time_us": 1, "kind": "triton", "status": "patchable", "reason": ""}
    kernel |= {"source": seen, "observed": seen, "method": "observed", "decision": "keep", "attempts": []}
    return {"schema_version": 1, "warnings": [], "id": "x", "kernels": [kernel], **more}


@pytest.fixture
def earlier(write, define, report, tmp_path):
    define("lib/toy.py", "_toy", "_lost", "_misplaced")
    same = candidate(1, "_toy", True, "/container/lib/toy.py")
    hot = [same, candidate(2, "_misplaced", True, "/container/lib/other.py")]
    hot.append(candidate(3, "triton_poi_fused_0", True, ""))
    skipped = [candidate(4, "_lost", False, "Not found")]
    write(
        f"{ANALYSIS}/kernel_candidates.json",
        {"hot_kernels": hot, "routable_kernels": [same], "skipped_kernels": skipped},
    )
    for name in (f"{ANALYSIS}/tracelens/analysis.md", f"{ANALYSIS}/../prompts/a.md", "earlier/loose.md"):
        report(("op", "-", "_toy", 1), name=name)
    write("earlier/runs/kernel_opt/x/run.json", own_run("/another/machine/lib/toy.py"))
    write("earlier/runs/kernel_opt/y/run.json", '{"kernels": [')
    write("earlier/README.md", "# Notes")
    return tmp_path / "earlier"


def test_each_run_and_the_total(earlier, hyperloom, root):
    result = json.loads(hyperloom("replay", earlier, "--source-root", root, "--json").stdout)
    runs = {run["origin"]: run for run in result["runs"]}
    counts = {origin: (run["reusable_then"], run["reusable_now"]) for origin, run in runs.items()}
    assert counts == {"amd_hyperloom": (3, 3), "hyperloom": (1, 1), "report": (None, 1)}
    changes = [
        (c["name"], c["then"]["reusable"], c["now"]["reusable"]) for c in runs["amd_hyperloom"]["changes"]
    ]
    assert changes == [
        ("_lost", False, True),
        ("triton_poi_fused_0", True, False),
        ("_misplaced", True, True),
    ]
    assert runs["hyperloom"]["kernels"][0]["source"]["path"] == str(root / "lib/toy.py")
    (warning,) = result["warnings"]
    assert "y/run.json: truncated" in warning
    text = hyperloom("replay", earlier, "--source-root", root).stdout
    assert "3 runs, 6 kernels; reusable then 4, now 5 (1 in reports" in text


def test_it_writes_nothing_into_what_it_reads(earlier, root):
    def snapshot():
        return {path: path.stat().st_mtime_ns for path in earlier.rglob("*")}

    before = snapshot()
    assert replay([earlier], Settings(source_roots=[root], cache_dir=earlier / "cache")).total.runs == 3
    assert snapshot() == before


def test_an_observed_source_counts_only_while_it_defines_the_kernel(write, define):
    run = write("run.json", own_run(define("a.py", "_other", "_toy")))
    assert replay([run], Settings()).runs[0].kernels[0].source.line == 7
    define("a.py", "_other")
    assert [change.now.reusable for change in replay([run], Settings()).runs[0].changes] == [False]


def test_a_report_that_gave_no_candidates_is_read_again(write, define, report, root):
    define("a.py", "_toy")
    report(("op", "-", "_toy", 1), name="old/tracelens/analysis.md")
    total = replay(
        [write("old/kernel_candidates.json", {"hot_kernels": []}).parent], Settings(source_roots=[root])
    ).total
    assert (total.runs, total.reusable_then, total.reusable_now, total.changes) == (1, 0, 1, 1)


def test_nothing_to_replay_or_a_later_format_is_an_error(write, root):
    with pytest.raises(InputError, match="to replay here"):
        replay([root], Settings())
    with pytest.raises(InputError, match="schema_version"):
        replay([write("run.json", own_run("a.py", schema_version=2))], Settings())


def test_a_long_kernel_whose_cases_have_names_is_no_damaged_event(write):
    kernel = {"name": "toy", "cases": [{"name": f"case {number}"} for number in range(1000)]}
    assert detect_format(write("run.json", json.dumps({"kernels": [kernel]}))) == "other_json"
