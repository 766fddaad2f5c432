import json
import os
import re
from pathlib import Path

import pytest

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


def test_an_engines_benchmark_is_the_workload_and_is_recorded_eagerly_on_one_rank(project):
    project.write("sglang/__init__.py", "")
    project.write("sglang/benchmark/one_batch.py", BENCHMARK)
    options = ["--framework", "sglang", "--tp", "2", "--dummy-weights", "--budget", "0.001"]
    kernels, folder = project.run("--model", "minimax-m3-mxfp8", *options, "--", "--batch-size", "8")
    profiled, recorded = map(json.loads, (project.root / "calls.jsonl").read_text().splitlines())
    assert profiled[:4] == ["--model-path", "MiniMaxAI/MiniMax-M3-MXFP8", "--tp-size", "2"]
    assert profiled[-4:] == ["--load-format", "dummy", "--batch-size", "8"]
    assert recorded == [*profiled, "--disable-decode-cuda-graph", "--disable-prefill-cuda-graph"]
    [cases] = folder.glob("*/cases.json")
    assert kernels["scale_kernel"]["calls"] == 2 and len(json.loads(cases.read_text())["cases"]) == 1
    assert "The weights are dummies" in (folder / "report.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "m", "--framework", "tgi"], "takes sglang or vllm"),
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
        ("sglang-0.5.16", ["sglang/benchmark/one_batch.py", "sglang/srt/server_args.py"]),
        ("sglang-1.0.1", ["sglang/benchmark/options.py", "sglang/srt/arg_groups/fields/*.py"]),
        ("vllm-0.17.1", ["vllm/benchmarks/latency.py", "vllm/engine/arg_utils.py"]),
    ],
)
def test_the_engines_sources_declare_every_flag_of_their_template(tree, files):
    root = Path(os.environ.get("HYPERLOOM_TEST_SOURCES", "absent"), tree)
    if not root.is_dir():
        pytest.skip(f"HYPERLOOM_TEST_SOURCES does not name a folder with {tree}")
    template = template_named(tree.partition("-")[0])
    text = "".join(file.read_text() for pattern in files for file in root.glob(pattern))
    declared = set(re.findall(r'add_argument\(\s*"--([\w-]+)"', text))
    declared |= {name.replace("_", "-") for name in re.findall(r"(?m)^    (\w+): A\[", text)}
    words = [*template.arguments, *template.dummy_weights, *template.eager]
    assert {word[2:] for word in words if word.startswith("--")} <= declared
    assert (root / f"{template.module.replace('.', '/')}.py").is_file()
