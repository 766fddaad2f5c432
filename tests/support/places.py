from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
STORED = CHECKOUT / "tests/stored"
WORKLOADS = CHECKOUT / "tests/workloads"
