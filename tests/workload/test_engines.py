import json
import re
import runpy

import pytest
from places import real_sources

from hyperloom.errors import InputError
from hyperloom.runtime.wire import Machine
from hyperloom.settings import Settings
from hyperloom.workload import engines
from hyperloom.workload.engines import template_named

BENCHMARK = """
    import json, multiprocessing, sys, torch
    from kernels import scale

    def rank():
        scale(torch.randn(700).cuda())

    if __name__ == "__main__":
        print(json.dumps(sys.argv[1:]), file=open("calls.jsonl", "a"))
        ranks = [multiprocessing.Process(target=rank) for _ in range(int(sys.argv[4]))]
        [each.start() for each in ranks], [each.join() for each in ranks]
"""
LAUNCHER = """
    import json, subprocess, sys

    print(json.dumps(sys.argv[1:]), file=open("calls.jsonl", "a"))
    command = [sys.executable, "-c", "import kernels, torch; kernels.scale(torch.randn(700).cuda())"]
    for _ in range(int(sys.argv[sys.argv.index("--ulysses_degree") + 1])):
        subprocess.run(command, start_new_session=True, check=True)
"""


def test_an_engines_benchmark_is_the_workload_and_is_recorded_with_its_decode_graphs_on_one_rank(project):
    project.write("sglang/__init__.py", "")
    project.write("sglang/benchmark/one_batch.py", BENCHMARK)
    options = ["--framework", "sglang", "--tp", "2", "--dummy-weights", "--budget", "0.001"]
    kernels, folder = project.run("--model", "minimax-m3-mxfp8", *options, "--", "--batch-size", "8")
    profiled, recorded, *validated = map(json.loads, (project.root / "calls.jsonl").read_text().splitlines())
    assert validated == [profiled] * 2
    assert profiled[:4] == ["--model-path", "MiniMaxAI/MiniMax-M3-MXFP8", "--tp-size", "2"]
    assert profiled[-4:] == ["--load-format", "dummy", "--batch-size", "8"]
    assert recorded == [*profiled, "--disable-prefill-cuda-graph"]
    [cases] = folder.glob("*/cases.json")
    assert kernels["scale_kernel"]["calls"] == 2 and len(json.loads(cases.read_text())["cases"]) == 1
    assert "The weights are dummies" in (folder / "report.md").read_text()


def test_xdits_ranks_are_followed_into_sessions_of_their_own(project):
    project.write("xfuser/__init__.py", "")
    project.write("xfuser/cli.py", LAUNCHER)
    options = ["--framework", "xDiT", "--tp", "2", "--budget", "0.001", "--validate", "0"]
    kernels, _ = project.run("--model", "FLUX.1-dev", *options, "--", "--height", "512")
    profiled, recorded = map(json.loads, (project.root / "calls.jsonl").read_text().splitlines())
    assert profiled[:4] == ["--model", "FLUX.1-dev", "--ulysses_degree", "2"]
    assert profiled[-2:] == ["--height", "512"] and recorded == profiled
    assert kernels["scale_kernel"]["calls"] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "m", "--framework", "tgi"], "takes sglang, vllm or xdit"),
        (["--model", "m", "--framework", "xdit", "--dummy-weights"], "leave out --dummy-weights"),
        (["--model", "m", "--framework", "xdit"], "has no xfuser"),
        (["--model", "demo", "--framework", "vllm"], "stands for no served model"),
        (["--model", "demo", "--tp", "8"], "need --framework"),
        (["--framework", "vllm"], "needs --model"),
    ],
)
def test_bad_engine_options_are_one_line(project, arguments, message):
    done = project.hyperloom("run", *arguments)
    assert done.returncode == 2 and message in done.stderr and len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("tree", "files"),
    [
        ("sglang-0.5.11", ["sglang/bench_one_batch.py", "sglang/srt/server_args.py"]),
        ("sglang-0.5.16", ["sglang/benchmark/one_batch.py", "sglang/srt/server_args.py"]),
        ("sglang-1.0.1", ["sglang/benchmark/options.py", "sglang/srt/arg_groups/fields/*.py"]),
        ("vllm-0.17.1", ["vllm/benchmarks/latency.py", "vllm/engine/arg_utils.py"]),
    ],
)
def test_the_engines_sources_declare_every_flag_of_their_template(tree, files):
    root, template = real_sources(tree), template_named(tree.partition("-")[0])
    text = "".join(file.read_text() for pattern in files for file in root.glob(pattern))
    declared = set(re.findall(r'(?:add_argument\(|(?<="),)\s*"--([\w-]+)"', text))
    declared |= {name.replace("_", "-") for name in re.findall(r"(?m)^    (\w+): A\[", text)}
    version = template.version_in(root / tree.partition("-")[0])
    words = [*template.arguments, *template.dummy_weights, *version.eager, *version.recording]
    assert {word[2:] for word in words if word.startswith("--")} <= declared
    if tree.startswith("sglang"):
        benchmark = (root / f"{version.module.replace('.', '/')}.py").read_text()
        once, caller = (
            set(re.findall(r"\w+", benchmark.partition(f"def {name}(")[2].partition(")")[0]))
            for name in ("latency_test_run_once", "latency_test")
        )
        assert {"model_runner", "rank_print", "reqs", "batch_size", "input_len", "output_len"} <= once
        assert "tp_rank" in caller
        assert "max-running-requests" in declared


def test_a_preset_brings_the_flags_that_its_model_needs_and_the_template_fits_the_version(
    project, monkeypatch
):
    def command(framework, file):
        package = project.write(f"{framework}/{file}", "").parents[file.count("/")]
        monkeypatch.setattr(engines, "describe", lambda *_: Machine("", "", None, (), str(package)))
        workload = engines.engine_workload(
            "MiniMax-M3-MXFP8", engines.Serving(framework=framework), (), Settings()
        )
        return " ".join([*workload.command, *workload.conditions.eager_flags])

    assert "--block-size 128" in command("vllm", "entrypoints/cli/main.py")
    with pytest.raises(InputError, match="version is not one"):
        command("sglang", "other.py")
    assert "--disable-cuda-graph" in command("sglang", "bench_one_batch.py")
    assert "benchmark.one_batch " in command("sglang", "benchmark/one_batch.py")
    assert "benchmark.model_batch " in command("sglang", "benchmark/model_batch.py")


@pytest.mark.parametrize("tree", ["xfuser-0.5.0", "xfuser-0.7.0"])
def test_xdits_runner_declares_every_flag_and_its_launcher_starts_a_rank_for_each_degree(tree):
    root, template = real_sources(tree), template_named("xdit")
    # The file has a second parser, for xDiT's examples.
    runner = (root / "xfuser/config/args.py").read_text().partition("def add_runner_args")[2]
    declared = set(re.findall(r'add_argument\(\s*"(--\w+)"', runner))
    assert {word for word in template.arguments if word.startswith("--")} <= declared
    launcher = runpy.run_path(str(root / f"{template.module.replace('.', '/')}.py"))
    assert launcher["get_nproc_from_args"]([word.format(model="m", tp=4) for word in template.arguments]) == 4
