"""Proton's records in real TTGIR, and `hyperloom profile`."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from places import WORKLOADS

from hyperloom.agents.kernel.diagnosis.cycles import (
    MOST_EVENTS,
    MOST_EVENTS_IN_A_RUN,
    NoCyclesError,
    require_few_events,
    tally,
)
from hyperloom.agents.kernel.diagnosis.instrument import instrument
from hyperloom.agents.kernel.diagnosis.ranges import read_ranges
from hyperloom.errors import InputError
from hyperloom.runtime.ir import IrError
from hyperloom.runtime.requests import Build, Resources, Scope, Traced


@pytest.fixture(scope="module", params=["MI355X", "H100"])
def ttgir(request, tmp_path_factory):
    """Of the kernels that compiled with their records, and without them again afterwards."""
    folder = tmp_path_factory.mktemp("ir")
    command = [sys.executable, "-B", WORKLOADS / "with_records.py", request.param, folder / "ir.json"]
    subprocess.run(command, env={**os.environ, "TRITON_CACHE_DIR": str(folder)}, check=True)
    return json.loads((folder / "ir.json").read_text())


def scopes(text, *ranges):
    return [each.scope.partition("@")[0] for each in instrument(text, read_ranges(ranges)).pairs]


def test_kernels_of_every_structure_compile_with_their_records(ttgir):
    assert len(ttgir) == 6
    assert scopes(ttgir["tile_kernel"]) == [
        "kernel", "kernel/setup", "kernel/loop", "kernel/epilogue", "kernel/epilogue/store"
    ]  # fmt: skip
    assert scopes(ttgir["centre_kernel"]) == ["kernel", "kernel/reduction", "kernel/store"]
    assert {"kernel#2", "kernel/loop"} <= set(scopes(ttgir["causal_kernel"]))
    assert {"kernel/branch/loop-1", "kernel/branch/loop-2"} <= set(scopes(ttgir["ragged_kernel"]))


@pytest.mark.parametrize("kernel", ["best_kernel", "best_kernel_flat"])
def test_a_persistent_kernels_epilogue_is_found_inside_its_loop(ttgir, kernel):
    found = [each.scope for each in instrument(ttgir[kernel]).pairs if "/loop/epilogue/" in each.scope]
    assert [each.rpartition("/")[2] for each in found] == [
        "masking@shapes.py:37", "reduction@shapes.py:38", "store@shapes.py:39"
    ]  # fmt: skip


def test_the_names_of_values_play_no_part(ttgir):
    numbers = {}
    for text in ttgir.values():
        renamed = re.sub(r"%\w+", lambda name: f"%v{numbers.setdefault(name[0], len(numbers))}", text)
        assert scopes(renamed) == scopes(text)


def test_only_records_are_added(ttgir):
    for text in ttgir.values():
        lines = instrument(text).text.split("\n")
        assert [line for line in lines if "proton.record" not in line] == text.split("\n")


def test_regions_can_be_named_by_their_lines(ttgir):
    found = scopes(ttgir["best_kernel"], "tail=37-39", "max=38")
    assert {each.partition("#")[0] for each in found} == {"kernel", "kernel/tail", "kernel/tail/max"}
    with pytest.raises(IrError, match="holds no operation"):
        scopes(ttgir["best_kernel"], "nothing=900-910")


@pytest.mark.parametrize("ranges", [["loop"], ["a=9-3"], ["a=1-5", "b=4-9"], ["a=1", "a=2"], ['a"=1']])
def test_bad_ranges_are_refused(ranges):
    with pytest.raises(InputError):
        read_ranges(ranges)


def test_ir_with_records_is_refused_and_an_unpaired_one_is_named(ttgir):
    text = instrument(ttgir["tile_kernel"]).text
    with pytest.raises(IrError, match="already has Proton records, the first on line"):
        instrument(text)
    with pytest.raises(IrError, match="is unpaired"):
        instrument(re.sub(r' *proton.record end "kernel/loop.*\n', "", text))


def test_time_outside_the_regions_is_found_by_subtraction(ttgir):
    instrumented = instrument(ttgir["tile_kernel"])

    def traced(entries, *cycles):
        pairs = zip(instrumented.pairs, cycles, strict=True)
        return Traced(
            2, tuple(Scope(each.scope, entries, sum) for each, sum in pairs), Resources(0, 0, 0, 4, 2), None
        )

    kernel = tally(instrumented, traced(2, 2000, 200, 1400, 300, 100))
    assert [each.cycles for each in (kernel, *kernel.parts)] == [1000, 100, 700, 150]
    assert (kernel.remainder, kernel.parts[2].remainder) == (50, 100)
    with pytest.raises(NoCyclesError, match="more than the whole"):
        tally(instrumented, traced(2, 2000, 900, 1400, 300, 100))
    with pytest.raises(NoCyclesError, match="overflows"):
        tally(instrumented, traced(1, 2000, 200, 1400, 300, 100))


def test_a_run_leaves_a_grid_of_many_programs_to_the_profile_command(ttgir):
    text = ttgir["tile_kernel"]
    instrumented = instrument(text)

    def refusal(events):
        resources = Resources(0, 0, 0, 4, events // len(instrumented.pairs))
        with pytest.raises(NoCyclesError) as caught:
            require_few_events(Build(None, resources, {}, "", text), instrumented, MOST_EVENTS_IN_A_RUN)
        return str(caught.value)

    assert "hyperloom profile" in refusal(MOST_EVENTS)
    assert "hyperloom profile" not in refusal(2 * MOST_EVENTS)


def test_the_command_prints_instrumented_ir_and_refuses_other_files(ttgir, project):
    text = ttgir["tile_kernel"]
    done = project.hyperloom("profile", "--ttgir", project.write("k.ttgir", text))
    assert done.stdout.rstrip() == instrument(text).text.rstrip()
    for file in (project.write("cut.ttgir", text[: len(text) // 2]), "kernels.py", "absent"):
        done = project.hyperloom("profile", "--ttgir", file)
        assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)


def test_without_a_gpu_a_profile_has_resources_and_no_time(project):
    shutil.copy(WORKLOADS / "shapes.py", project.root / "kernels.py")
    program = project.program("tiled(torch.randn(64, 128).half().cuda(), torch.randn(128, 64).half().cuda())")
    done = project.hyperloom("profile", "--", *program)
    for part in ("gfx950", "Time: not measured", "1.05 MFLOP", "v_mfma", "Occupancy", "need a GPU"):
        assert part in done.stdout
    done = project.hyperloom("profile", "--kernel", "tiles", "--", *program)
    assert done.returncode == 2 and "it has tile_kernel" in done.stderr
    assert not (project.root / "runs").exists()


@pytest.mark.gpu
def test_a_persistent_matmuls_regions_add_up_to_its_cycles(project):
    shutil.copy(WORKLOADS / "shapes.py", project.root / "kernels.py")
    program = project.program("best_per_tile(*torch.randn(2, 2048, 2048).half().cuda(), 132, True)")
    done = project.hyperloom("profile", "--json", "--", *program, gpu=True)
    print(done.stdout, done.stderr)
    [case] = json.loads(done.stdout)["cases"]

    def walk(region, path=""):
        yield (path := f"{path}/{region['name']}"), region
        for part in region["parts"]:
            yield from walk(part, path)

    kernel = case["cycles"]["kernel"]
    assert kernel["remainder"] < 0.1 * kernel["cycles"]
    assert 0.3 < kernel["cycles"] / 1700 / case["time_us"] < 1.5  # A GPU's clock is near 1.7 GHz.
    inner = [each for path, each in walk(kernel) if "/loop/epilogue/" in path]
    assert [each["name"] for each in inner] == ["masking", "reduction", "store"]
    assert all(each["cycles"] > 0 and each["entries"] > 6 for each in inner)


@pytest.mark.gpu
def test_a_large_output_that_is_used_again_has_regions(project):
    program = project.program("""
        x, out = torch.randn(2, 1 << 23, device="cuda")
        for _ in range(4):
            scale_kernel[(len(x) // 4096,)](x, out, len(x), 2.0, BLOCK=4096)
    """)
    [case] = json.loads(project.hyperloom("profile", "--json", "--", *program, gpu=True).stdout)["cases"]
    assert case["cycles"], case["notes"]
