"""The command, in real processes."""

import gzip
import json
import random
import subprocess
import sys

import pytest

TRACE = b'{"traceEvents": [' + b'{"cat": "kernel", "name": "k", "ts": 0, "dur": 1},' * 500 + b"{}]}"
BAD_INPUTS = {
    "empty": (b" \n", "empty"),
    "binary": (random.Random(0).randbytes(9000), "binary"),
    "zip": (b"PK\x03\x04\0\0", "zip archive"),
    "cut json": (TRACE[:-400], "truncated"),
    "cut gzip": (gzip.compress(TRACE)[:-30], "truncated"),
    "bad gzip": (b"\x1f\x8b" + b"x" * 99, "corrupt gzip"),
    "malformed": (TRACE.replace(b'"dur":', b'"dur"'), "malformed JSON"),
    "wrong type": (TRACE.replace(b'"dur": 1', b'"dur": "long"'), "dur"),
    "nested arrays": (b'{"traceEvents": [{"args":' + b"[" * 100_000 + b"]" * 100_000 + b"},{}]}", "nested"),
    "nested objects": (b'{"a":' * 100_000, "nested"),
    "nested quotes": (b">" * 50_000, "not a report"),
    "other json": (b'{"name": "x"}', "not a torch.profiler"),
    "no kernels": (b'{"traceEvents": []}', "no GPU kernel"),
    "long report": (b"x\n" * 200_000, "too large"),
    "gzip bomb": (gzip.compress(b"x" * (1 << 20)) * 70, "too large"),
    "huge value": (gzip.compress(b'{"a": "') + gzip.compress(b"x" * (1 << 20)) * 140, "too large"),
}


def assert_one_line(done, cause):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr.split(": ", 2)[2]


@pytest.mark.parametrize("case", BAD_INPUTS)
def test_bad_input_is_one_line_and_exit_2(hyperloom, write, case):
    content, cause = BAD_INPUTS[case]
    assert_one_line(hyperloom("analyze", write("input", content), "--json"), cause)


def test_bad_paths(hyperloom, write, root):
    trace = write("trace.json", TRACE)
    assert_one_line(hyperloom("analyze", root / "two\nlines"), "No such file")
    assert_one_line(hyperloom("analyze", root / ("x" * 300)), "too long")
    assert_one_line(hyperloom("analyze", root), "no trace")
    assert_one_line(hyperloom("analyze", trace, "--source-root", root / "absent"), "no such folder")
    assert_one_line(hyperloom("analyze", trace, "--capture", root / "absent"), "no such capture")


def test_json_and_text(hyperloom, report, define, root):
    path = define("a.py", "_toy")
    analysis = report(
        ("op", "Not found", "_toy", 1), ("hipLaunchKernel", "-", "-", 3), ("op", "-", "_lost", 2)
    )
    result = json.loads(hyperloom("analyze", analysis, "--source-root", root, "--json").stdout)
    assert (result["schema_version"], result["warnings"]) == (1, [])
    assert [(k["name"], k["kind"], k["status"], k["source"]) for k in result["kernels"]] == [
        ("hipLaunchKernel", "runtime_api", "non_patchable", None),
        ("_lost", "unknown", "unresolved", None),
        ("_toy", "triton", "patchable", {"path": str(path), "line": 4, "function": "_toy"}),
    ]
    text = hyperloom("analyze", analysis, "--source-root", root).stdout
    assert all(part in text for part in (f"{path}:4", "No definition of _lost", "A runtime API call"))


def test_names_cannot_drive_the_terminal(hyperloom, write, new_trace):
    text = hyperloom("analyze", write("t.json", new_trace().launch("\x1b[2J[red]a\nb").document)).stdout
    assert r"\x1b[2J[red]a\nb" in text
    assert "\x1b" not in text


def imported(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "hyperloom", *map(str, arguments)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_heavy_libraries_stay_unloaded(write):
    heavy = {"torch", "triton", "openai", "langgraph"}
    assert imported("analyze", write("t.json", TRACE)) & {*heavy, "pydantic"} == {"pydantic"}
    assert imported("--help") & {*heavy, "pydantic"} == set()


def test_an_ascii_locale_prints_any_name_and_writes_the_page(project, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    (project.root / "stats.csv").write_text("Name,Calls,TotalDurationNs\ngr\xf6\xdfe,1,9000\n", "utf-8")
    done = project.hyperloom("analyze", "stats.csv", "--html", "page.html")
    assert done.returncode == 0 and "gr\\xf6\\xdfe" in done.stdout
    assert "gr\xf6\xdfe" in (project.root / "page.html").read_text("utf-8")
