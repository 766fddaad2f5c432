import dataclasses

import pytest

from hyperloom.judge.fit import promise
from hyperloom.judge.occupancy import known_occupancy
from hyperloom.runtime.requests import Resources
from hyperloom.targets import target_named


@pytest.mark.parametrize(
    ("name", "registers", "shared", "warps", "programs", "limit"),
    [
        ("H100", 97, 0, 4, 4, "registers"),  # 97 are handed out as 104.
        ("H100", 32, 57 << 10, 4, 3, "shared memory"),  # The driver's share costs the fourth.
        ("H100", 16, 0, 1, 32, "warp slots"),
        ("MI355X", 32, 0, 8, 4, "warp slots"),
        ("MI300X", 32, 32 << 10, 4, 2, "shared memory"),
    ],
)
def test_the_diagnosis_and_the_ranking_count_alike(name, registers, shared, warps, programs, limit):
    target = target_named(name)
    launch = Resources(registers, 0, shared, warps, programs=64 * target.compute_units)
    found = known_occupancy(launch, target)
    assert (found.programs, found.limit) == (programs, limit)
    assert promise([launch], target) == programs / 64
    assert known_occupancy(launch, dataclasses.replace(target, arch="other")) is None
