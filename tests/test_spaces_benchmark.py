import math
import subprocess
import sys

from places import CHECKOUT

sys.path.insert(0, str(CHECKOUT / "benchmarks"))

from searching.table import Row, Table, space_of


def test_each_search_finds_the_peak_of_a_smooth_table(tmp_path):
    plain = {"is_tile": True, "first": 0, "family": "", "requires": [], "load": 0, "least_gain": 1.01}
    knobs = [plain | {"name": name, "values": [1, 2, 4, 8]} for name in "ab"]
    knobs.append(plain | {"name": "narrow", "values": [0, 1], "first": 1, "requires": [["a", 1]]})
    table = Table(gpu="none", copy_share=0.1, described=knobs, shipped=(1, 1, 0))
    for config in map(dict, space_of(table.knobs)):
        speedup = 1 + math.log2(config["a"] * config["b"]) / 6
        table.rows.append(Row(values=config.values(), outcome="timed", speedup=speedup))
    (path := tmp_path / "smooth.json").write_text(table.model_dump_json())
    command = [sys.executable, CHECKOUT / "benchmarks/spaces.py", "compare", path, "--seeds", "2"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[2:]
    assert len(table.rows) == 20 and len(lines) == 3
    assert all("| 2.00x |" in line and "| 100.0% | 2 of 2 |" in line for line in lines)
