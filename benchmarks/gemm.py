"""Tables of tuned GEMMs against the real torch: our keys, `verify`, a skinny GEMM, and a wrong MoE row.

Exits with 1 if any line is not as it should be. Without a GPU, only the last part runs.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

HERE = Path(__file__).resolve()
EXPERTS = HERE.parents[1] / "tests/workloads/experts"
NO_SUCH_SOLUTION = "Gemm_Planted_1"
"""torch raises when it finds a row with this, which shows that it found the row."""
LAYERS = ((16, 24576, 4096, False), (4, 4096, 12288, True), (8, 50257, 1024, False))
"""M, N, K and whether there is a bias: two of Qwen3-8B's shapes, and a vocabulary that no tile divides."""
MOE_PROGRAM = """\
import types
import torch
from experts import layer, server

server.started.append(types.SimpleNamespace(is_deterministic=False))
experts = layer.Experts(torch.ones(3, 2, device="cuda"))
for tokens in (3, 3, 7):
    experts.apply(torch.randn(tokens, 32, device="cuda"), torch.arange(tokens, device="cuda") % 3)
"""
MOE_ROWS = {"2": (2, 8), "8": (16, 8), "12": (8, 32), "20": (4, 8)}
"""A tile of 32 spans two scales. No recorded call gets that row, and the recorded scales are all equal."""


def products(device):
    """Each operator's name and arguments, with sizes of its own."""

    def new(*shape, dtype=torch.bfloat16):
        return torch.ones(shape, device=device).to(dtype)

    def fp8(m, n, scales, bias=None):
        is_fnuz = "gfx942" in torch.cuda.get_device_properties().gcnArchName
        dtype = torch.float8_e4m3fnuz if is_fnuz else torch.float8_e4m3fn
        x, w = (new(rows, 64, dtype=dtype) for rows in (m, n))
        made = (new(*each, dtype=torch.float32) for each in scales)
        return "_scaled_mm", x, w.t(), *made, bias, None, torch.bfloat16

    found = {
        "linear": ("mm", new(16, 64), new(32, 64).t()),
        "linear, one row": ("mm", new(1, 64), new(48, 64).t()),
        "linear with a bias": ("addmm", new(80), new(16, 64), new(80, 64).t()),
        "linear with a bias, one row": ("addmm", new(96), new(1, 64), new(96, 64).t()),
        "linear, fp16": ("mm", new(16, 64, dtype=torch.half), new(112, 64, dtype=torch.half).t()),
        "linear, fp32": ("mm", new(16, 64, dtype=torch.float), new(128, 64, dtype=torch.float).t()),
        "padded rows": ("mm", new(16, 96)[:, :64], new(144, 64).t()),
        "an input's gradient": ("mm", new(16, 64), new(64, 160)),
        "a weight's gradient": ("mm", new(64, 16).t(), new(64, 176)),
        "added to a matrix": ("addmm", new(16, 192), new(16, 64), new(192, 64).t()),
        "batched": ("bmm", new(3, 16, 64), new(3, 208, 64).mT),
    }
    if torch.version.hip:  # On CUDA, torch never asks TunableOp for these.
        found["fp8 with one scale"] = fp8(16, 224, [(), ()])
        found["fp8 with a bias"] = fp8(16, 240, [(), ()], new(240))
    return found


def probe_keys():
    """Under an exported table. Prints what became of each call."""
    tunable, found = torch.cuda.tunable, {}
    tunable.get_results()  # Once it records, it would no longer read the table.
    tunable.record_untuned_enable(True)
    for form, (name, *arguments) in products("cuda").items():
        try:
            getattr(torch.ops.aten, name)(*arguments)
            found[form] = "not found"
        except RuntimeError as error:
            found[form] = "found" if "ops_.end()" in str(error) else str(error).partition("\n")[0]
    print(json.dumps(found))


def layers():
    """Prints the largest error against fp32, as a share of the result's RMS."""
    torch.manual_seed(0)
    errors = []
    for m, n, k, has_bias in LAYERS:
        layer = torch.nn.Linear(k, n, has_bias, "cuda", torch.bfloat16).requires_grad_(False)
        x = torch.randn(m, 1, k, device="cuda", dtype=torch.bfloat16)
        result = [layer(x) for _ in range(8)][-1]
        if "HYPERLOOM_PROBE" not in os.environ:
            exact = x.float() @ layer.weight.float().t() + (layer.bias if has_bias else 0)
            errors.append(float((result - exact).abs().max() / exact.square().mean().sqrt()))
    torch.cuda.synchronize()
    print(max(errors, default=0))


def key_of(name, *arguments):
    from hyperloom.agents.kernel.backends.gemm import shapes
    from hyperloom.parsing.dtypes import dtype_name
    from hyperloom.records.triage import Argument, OperatorCall
    from hyperloom.targets import target_named

    described = [
        Argument(shape=each.shape, strides=each.stride(), dtype=dtype_name(str(each.dtype)))
        if torch.is_tensor(each)
        else Argument(value=str(each))
        for each in arguments
    ]
    return shapes.key_of(OperatorCall(name=f"aten::{name}", arguments=described), target_named("H100"))


def table_of(rows):
    from hyperloom.patches.gemm_tables import Table

    return Table(dict(torch.cuda.tunable.get_validators()), rows)


def output_of(folder, *command, **variables):
    done = subprocess.run(
        list(map(str, command)), cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )
    with (folder / "output.log").open("a") as log:
        log.write(done.stdout + done.stderr)
    if not done.stdout:
        raise RuntimeError(f"{command[1:4]} exited with {done.returncode}: {done.stderr[-1500:]}")
    return done.stdout


def hyperloom(folder, command, *arguments, **variables):
    words = (sys.executable, "-m", "hyperloom", command, "--json", *arguments)
    return json.loads(output_of(folder, *words, **variables))


def under_export(folder, part, **variables):
    path = os.pathsep.join(filter(None, [str(folder / "export"), os.environ.get("PYTHONPATH")]))
    return output_of(folder, sys.executable, HERE, part, PYTHONPATH=path, **variables).splitlines()[-1]


def judged(run):
    return [each for each in run["kernels"] if "decision" in each]


def our_keys(folder):
    from hyperloom.patches.folder import Patch, groups_of, write_folder

    keys = {form: key_of(*call) for form, call in products("meta").items()}
    table = table_of(dict.fromkeys(keys.values(), NO_SUCH_SOLUTION))
    write_folder(folder / "export", groups_of(Patch(table.diff_of_row(key), folder) for key in table.rows))
    for form, outcome in json.loads(under_export(folder, "probe")).items():
        yield outcome == "found", f"{form}: {keys[form]}: {outcome}"
    for file in folder.glob("tunableop_untuned*.csv"):
        yield from ((False, f"torch sought {line}") for line in file.read_text().splitlines())


def layers_key(m, n, k, has_bias):
    x, w, bias = (torch.empty(each, device="meta").bfloat16() for each in ((m, k), (n, k), n))
    return key_of("addmm", bias, x, w.t()) if has_bias else key_of("mm", x, w.t())


def tuners_input(folder):
    """As `analyze --tuner-inputs` writes it. What torch makes of it then has to pass our reader."""
    from hyperloom.agents.kernel.plan.tables import aiter, tunableop, tuner_inputs
    from hyperloom.patches.gemm_tables import read_table
    from hyperloom.records.plan import Gemm, TableKey

    keys = [layers_key(*each) for each in LAYERS]
    fields = (dict(zip(("operator", "parameters"), key.split(","), strict=True)) for key in keys)
    line = Gemm.model_construct(tables=[TableKey(table=tunableop.TABLE, key=each) for each in fields])
    for name, text in tuner_inputs.tuner_inputs([line], aiter.Aiter((), None)).items():
        (folder / name).write_text(text)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    output_of(folder, "sh", "-c", "sh tune.sh && cat env", PATH=path)
    rows = read_table(folder / "tunableop_results0.csv").rows
    yield rows.keys() == set(keys), f"torch's tuner wrote {', '.join(map(','.join, rows.items()))}"


def their_table(folder):
    rows = dict(zip((layers_key(*each) for each in LAYERS), (NO_SUCH_SOLUTION, "Default"), strict=False))
    (folder / "theirs.csv").write_text(table_of(rows).text)
    run = hyperloom(folder, "verify", "theirs.csv", "--validate", 0, "--", sys.executable, HERE, "layers")
    found = {each["gemm_key"]: each for each in judged(run)}
    for key, solution in rows.items():
        decision, detail = (found.get(key, {}).get(each, run["warnings"]) for each in ("decision", "detail"))
        is_right = decision == "within_noise" if solution == "Default" else "has no solution" in detail
        yield is_right, f"a row with {solution}: {decision}. {detail}"


def skinny_gemms(folder):
    run = hyperloom(folder, "run", "--backend", "gemm", "--validate", 0, "--", sys.executable, HERE, "layers")
    kernels = judged(run)
    for each in kernels:
        times = [f"{case['original_us']:.1f} to {case['variant_us']:.1f} us" for case in each["cases"]]
        ranks = [attempt["speedup"] or attempt["outcome"] for attempt in each["attempts"]]
        tiles = ", ".join(rank if isinstance(rank, str) else f"{rank:.2f}x" for rank in ranks)
        said = [each["decision"], *times, each["detail"], f"tiles: {tiles}", *each["remarks"]]
        yield each["decision"] not in ("wrong", "failed"), f"{each['name']}: {'; '.join(said)}"
    decided = [each for each in kernels if each["decision"] in ("keep", "within_noise")]
    tally = f"{len(decided)} of {len(kernels)} shapes are kept or within the noise"
    yield bool(decided) and len(kernels) == len(LAYERS), " ".join([f"{tally}.", *run["warnings"]])
    if kept := [each for each in kernels if each["patch"]]:
        hyperloom(folder, "export", run["id"], "export")
        (log := folder / "patched.log").touch()
        error = float(under_export(folder, "layers", HYPERLOOM_PATCH_LOG=str(log)))
        loaded = len(set(log.read_text().splitlines()))
        said = (
            f"the export loads {loaded} of its {len(kept)} rows, and errs by at most {error:.1%} of the RMS"
        )
        yield loaded == len(kept) and error < 0.05, said


def wrong_moe_row(folder):
    shutil.copytree(EXPERTS, folder / "experts")
    (folder / "moe.py").write_text(MOE_PROGRAM)
    name = f"E=3,device_name={torch.cuda.get_device_name() if torch.cuda.is_available() else 'MI355X'}.json"
    rows = {count: {"BLOCK_M": m, "BLOCK_K": k} for count, (m, k) in MOE_ROWS.items()}
    (folder / name).write_text(json.dumps(rows))
    # Its kernels are tiny and its times are not used, so the other parts need not wait for it.
    own_lock = {"HYPERLOOM_LOCK_DIR": str(folder)}
    run = hyperloom(folder, "verify", name, "--validate", 0, "--", sys.executable, "moe.py", **own_lock)
    detail = " ".join([*(each["detail"] for each in judged(run)), *run["warnings"]])
    is_named = "the row for 11 to 16 tokens" in detail and detail.count("the row for") == 1
    yield run["decision"] == "wrong" and is_named, f"{run['decision']}. {detail}"


def report(part, out):
    """Whether all is as it should be."""
    start, lines, folder = time.monotonic(), [], out / part.__name__
    folder.mkdir(parents=True)
    try:
        lines.extend(part(folder))
    except Exception as error:  # The other parts' lines are still of use.
        lines.append((False, f"{type(error).__name__}: {error}"))
    shown = (f"  {'ok ' if is_right else 'BAD'} {text}" for is_right, text in lines)
    print("\n".join([f"{part.__name__}, in {time.monotonic() - start:.0f} s", *shown]), flush=True)
    return all(is_right for is_right, _ in lines)


def main():
    parts = {
        each.__name__: each for each in (skinny_gemms, their_table, our_keys, tuners_input, wrong_moe_row)
    }
    programs = {"layers": layers, "probe": probe_keys}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=[*parts, *programs], help="this one alone")
    parser.add_argument("--out", type=Path, default=Path("runs/gemm"), help="a folder for the runs and logs")
    options = parser.parse_args()
    if options.part in programs:
        return programs[options.part]()
    chosen = [parts[options.part]] if options.part else list(parts.values())
    if not torch.cuda.is_available():
        print("There is no GPU, so only the MoE row is tried.")
        chosen = [wrong_moe_row]
    # The parts start in folders of their own.
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    os.environ["PYTHONPATH"] = os.pathsep.join(str(Path(each).resolve()) for each in entries)
    out = options.out.resolve() / time.strftime("%Y%m%d-%H%M%S")
    # Side by side, as most of the time goes to starting processes. Timings take the GPU in turn.
    with ThreadPoolExecutor(len(chosen)) as pool:
        return int(not all(list(pool.map(lambda part: report(part, out), chosen))))


if __name__ == "__main__":
    sys.exit(main())
