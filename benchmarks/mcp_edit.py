"""The MCP SDK's client takes one edit of a shipping kernel from the listing to its verdict, and times it.

Exits with 1 unless the edit is kept. Without a GPU, `--small` takes it as far as `unmeasured`.
"""

import argparse
import ast
import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path

import mcp
import torch
from shipping.cases import CASES
from shipping.product import run_hyperloom
from shipping.sources import fetch_sources

from hyperloom.patches.diff import make_diff

CASE = CASES["group_quant_int8"]
KERNEL = """\
@triton.jit
def groups_kernel(x_ptr, q_ptr, scale_ptr, groups, eps, low, high, GROUPS: tl.constexpr, WIDTH: tl.constexpr):
    group = tl.program_id(0) * GROUPS + tl.arange(0, GROUPS)[:, None]
    offsets = group * WIDTH + tl.arange(0, WIDTH)[None, :]
    x = tl.load(x_ptr + offsets, group < groups, 0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(x), 1, keep_dims=True), eps) / high
    tl.store(q_ptr + offsets, tl.clamp(x / scale, low, high).to(tl.int8), group < groups)
    tl.store(scale_ptr + group, scale, group < groups)


"""
LAUNCH = """\
    GROUPS = {groups}{comment}
    groups_kernel[(triton.cdiv(M, GROUPS),)](x, x_q, x_s, M, eps, int8_min, int8_max, GROUPS, N)
    return x_q, x_s
"""


def edit(sources, groups, comment=""):
    """Several groups for each program. A comment makes another edit of it, with nothing new to compile."""
    file = sources / CASE.file
    lines = (shipped := file.read_text()).splitlines(keepends=True)
    [launcher] = (node for node in ast.parse(shipped).body if getattr(node, "name", "") == CASE.launcher)
    [launch] = (node for node in launcher.body if ast.unparse(node).startswith(f"{CASE.kernel}["))
    lines.insert(launch.lineno - 1, LAUNCH.format(groups=groups, comment=comment and f"  # {comment}"))
    lines.insert(launcher.lineno - 1, KERNEL)
    return make_diff(CASE.source_root(sources), file, shipped, "".join(lines))


async def converse(client, sources, is_timed):
    async def call(step, tool, **arguments):
        started = time.monotonic()
        result = await client.call_tool(tool, arguments)
        if result.is_error:
            sys.exit(f"{tool} failed: {result.content[0].text}")
        answer = result.structured_content.get("result", result.structured_content)
        print(f"{time.monotonic() - started:6.1f} s  {step}: {str(answer).splitlines()[0][:150]}", flush=True)
        return answer

    [listed] = await call("list", "list_kernels")
    name, diff = listed["kernel"], edit(sources, 8)
    await call("read the task, which starts the workers", "read_task", kernel=name)
    await call(
        "a first check, which also tries the original", "check_edit", kernel=name, diff=edit(sources, 4)
    )
    await call("a check with its compiles", "check_edit", kernel=name, diff=diff)
    for number in range(3):
        await call(
            "a check beyond its compiles", "check_edit", kernel=name, diff=edit(sources, 8, f"Try {number}.")
        )
    await call("diagnose", "diagnose_edit", kernel=name, diff=diff)
    if is_timed:
        values = {"GROUPS": [4, 8, 16, 32, 64]}
        tuned = await call("tune", "tune_edit", kernel=name, diff=diff, values=values, seconds=8)
        diff = tuned.partition("\n\n")[2]
    return await call("submit", "submit_edit", kernel=name, diff=diff, summary="several groups a program")


async def drive(folder, sources, is_timed):
    command = {"command": sys.executable, "args": ["-m", "hyperloom", "mcp"], "cwd": folder}
    async with mcp.Client(mcp.StdioServerParameters(**command, env=dict(os.environ))) as client:
        return await converse(client, sources, is_timed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", type=Path, metavar="DIR", help="as for tuning.py")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the run in here, for audit.py")
    parser.add_argument("--small", action="store_true", help="tiny sizes, for Triton's interpreter")
    options, is_timed = parser.parse_args(), torch.cuda.is_available()
    if not is_timed and not options.small:
        sys.exit("torch finds no GPU here, and Triton's interpreter can only take --small.")
    sources = (options.sources or fetch_sources([CASE])).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        (keep := options.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{CASE.name}-", dir=keep)).resolve()
        # The tuner is hurried, since only the run's recorded calls are needed.
        first = run_hyperloom(
            CASE, sources, folder, ["--backend", "tune", "--budget", "0.1s"], small=options.small
        )
        print(f"{first.wall_s:6.1f} s  the run: {first.decision}, {first.speedup}", flush=True)
        judged = asyncio.run(drive(folder, sources, is_timed))
    print(judged["decision"], judged["interval"], judged["detail"], *judged["remarks"], sep="\n")
    print("It became the run's patch." if judged["patch"] else "The run's patch stays.")
    sys.exit(judged["decision"] != ("keep" if is_timed else "unmeasured"))


if __name__ == "__main__":
    main()
