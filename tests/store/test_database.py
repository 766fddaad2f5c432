import contextlib
import json
import sqlite3
import subprocess
import sys

import pytest
from places import STORED

from hyperloom.errors import InputError
from hyperloom.records.tuning import ShapeClass, TritonTuning
from hyperloom.store.tuning_database import FORMAT
from hyperloom.store.tuning_key import tuning_key
from hyperloom.store.tuning_memory import recall

COUNTER = """
import sys
from pathlib import Path
from hyperloom.records.tuning import TritonTuning
from hyperloom.store.tuning_database import TuningDatabase

database, first = TuningDatabase(Path(sys.argv[1])), TritonTuning.model_validate_json(sys.argv[2])
print(flush=True)
input()
count = lambda old: first.model_copy(update={"speedup": (old or first).speedup + 1})
for _ in range(25):
    database.update(first.problem, count)
    assert len(database.related(first.problem)) == 1
"""


def won(problem, **winner):
    return TritonTuning(
        problem=problem, shipped={"BLOCK": 16}, winner=winner, speedup=2, is_complete=True, measured_at=""
    )


def store(database, tuning):
    database.update(tuning.problem, lambda _: tuning)


def execute(database, script):
    database.path.parent.mkdir(exist_ok=True)
    with contextlib.closing(sqlite3.connect(database.path)) as connection:
        connection.executescript(script)


def test_every_part_of_a_problem_keeps_tunings_apart(database, problem):
    shape = problem.shape
    changes = {
        "source_hash": ["1" * 64],
        "arch": ["gfx1201"],
        "compute_units": [128],
        "triton": ["3.7.0"],
        "dtypes": [{"a": "float16", "c": "bfloat16"}],
        "has_linear_epilogue": [False],
        "kernel": ["matmul'; DROP TABLE tunings; --"],
        "shape": [
            shape.model_copy(update=each)
            for each in ({"sizes": {"a": (512, 64)}}, {"constants": {"EVEN": "True"}}, {"widths": (500,)})
        ],
    }
    problems = [problem, *(problem.model_copy(update={k: v}) for k, each in changes.items() for v in each)]
    for number, each in enumerate(problems):
        store(database, won(each, BLOCK=number))
    assert [recall(database, each).exact.winner["BLOCK"] for each in problems] == list(range(11))


@pytest.mark.parametrize(
    ("arch", "outputs", "can_split"),
    [
        ("gfx950", ("bfloat16",), True),
        ("gfx942", ("bfloat16",), False),
        ("gfx942", ("float32", "float16"), True),
        ("gfx950", ("float32", "float8_e4m3fn"), False),
        ("gfx950", (), False),
        ("sm_80", ("bfloat16",), False),
        ("sm_90", ("bfloat16",), True),
        ("sm_100", ("bfloat16",), True),
    ],
)
def test_split_k_needs_an_atomic_add_for_every_output(problem, arch, outputs, can_split):
    changed = problem.model_copy(update={"arch": arch, "output_dtypes": outputs})
    assert tuning_key(changed).supports_split_k is can_split


def test_a_problem_that_cannot_split_borrows_its_twin_first_and_with_no_split(database, problem):
    knobs = {"BLOCK": 64, "SPLIT_K": 8, "NUM_KSPLIT": 4, "SPLITK_BLOCK_SIZE": 128}
    larger = problem.model_copy(update={"shape": ShapeClass(sizes={"a": (128, 512)}, constants={}, guard=())})
    store(database, won(problem, **knobs))
    store(database, won(larger, BLOCK=32, splitK=2))
    fused = recall(database, problem.model_copy(update={"has_linear_epilogue": False}))
    assert fused.exact is None
    assert fused.borrowed == (knobs | {"SPLIT_K": 1, "NUM_KSPLIT": 1}, {"BLOCK": 32, "splitK": 1})
    assert recall(database, larger).borrowed == (knobs,)
    assert recall(database, problem).exact.winner == knobs


def test_processes_that_create_and_update_it_at_once_lose_nothing(database, problem):
    command = [sys.executable, "-c", COUNTER, database.path, won(problem, BLOCK=1).model_dump_json()]
    writers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(4)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate()
    assert [writer.returncode for writer in writers] == [0] * 4
    assert [each.speedup for each in database.everything()] == [2 + 4 * 25]


def test_reading_creates_nothing(tunings, database):
    assert json.loads(tunings("list", "--json").stdout) == {"schema_version": 1, "tunings": []}
    assert not database.path.parent.exists()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (f"PRAGMA user_version = {FORMAT + 1}", "upgrade Hyperloom"),
        ("PRAGMA application_id = 0", "another program's"),
        ("UPDATE tunings SET entry = '{'", "damaged"),
        (None, "damaged"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_and_left_as_it_is(tunings, database, problem, script, cause):
    store(database, won(problem, BLOCK=1))
    if script:
        execute(database, script)
    else:
        database.path.write_bytes(database.path.read_bytes()[:5000])
    before = database.path.read_bytes()
    done = tunings("list")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and cause in done.stderr
    with pytest.raises(InputError, match=cause):
        store(database, won(problem, BLOCK=2))
    assert database.path.read_bytes() == before


def test_a_database_of_the_first_format_opens_whole_and_its_keys_still_match(tunings, database, problem):
    execute(database, (STORED / "format_1.sql").read_text())
    triton, row = database.everything()
    assert recall(database, problem).exact.winner == {"BLOCK": 64, "fold.as": "loop", "fold.masked": True}
    store(database, triton)
    assert database.add([row]) == 0 and len(database.everything()) == 2
    assert "  BLOCK=64, fold.as=loop, fold.masked=True: 2.00x\n" in tunings("list").stdout
    exported = tunings("export", "--format", "rocmlir")
    assert exported.stdout.endswith("\ngfx942\t304\t8\t-t f32 -m 1 -n 2 -k 3\tv4:1,2\n")
    assert "Left out 1 Triton tuning" in exported.stderr
