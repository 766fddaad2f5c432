"""Stored runs to look at. Their figures are made up."""

import json
import os

import pytest
from places import STORED

RUN_FILE = STORED / "run-1.json"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in [each for each in os.environ if each.startswith(("OPENAI_", "HYPERLOOM_"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def store(tmp_path):
    """Writes a run whose first kernel is kept, followed by cold kernels of these names."""

    def store(name, *cold, kept="hot_kernel", speedup=1.5, **changes):
        run, folder = json.loads(RUN_FILE.read_text()), tmp_path / "runs/kernel_opt" / name
        interval = {"estimate": speedup, "low": speedup - 0.01, "high": speedup + 0.01}
        attempts = [
            {"backend": "agent", "summary": kept, "patch": "", "outcome": "wrong", "detail": kept},
            *(
                {
                    "backend": "tune",
                    "summary": "",
                    "patch": "",
                    "outcome": "timed",
                    "speedup": each,
                    "rank": each,
                }
                for each in (0.9, speedup)
            ),
        ]
        case = {
            "name": "1",
            "shapes": kept,
            "calls": 2,
            "original_us": 3,
            "variant_us": 2,
            "speedup": interval,
        }
        hot = run["kernels"][0] | {
            "name": kept,
            "time_us": 1e6,
            "share": 0.5,
            "decision": "keep",
            "patch": "hot.patch",
        }
        hot |= {
            "speedup": speedup,
            "interval": interval,
            "cases": [case],
            "attempts": attempts,
            "remarks": [kept],
        }
        common = {"kind": "unknown", "status": "unresolved", "source": None, "method": None, "share": 0.0}
        others = [
            common
            | {
                "name": each,
                "calls": number + 2,
                "time_us": len(cold) - number,
                "reason": each,
                "skipped": each,
            }
            for number, each in enumerate(cold)
        ]
        (folder / "tensors").mkdir(parents=True)
        (folder / "tensors/0.bin").write_bytes(bytes(300_000))
        (folder / "hot.patch").write_text(f"--- a/k.py\n+++ b/k.py\n@@ -1 +1 @@\n-old\n+{kept}\n")
        (folder / "run.json").write_text(json.dumps(run | {"id": name, "kernels": [hot, *others]} | changes))
        return folder

    return store
