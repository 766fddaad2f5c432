"""At which sizes a fused chain is tried."""

import pytest

from hyperloom.judge.domains.chains import _points
from hyperloom.records.domain import Domain, Size, SizeRange

NARROWED = SizeRange(low=1, high=500)


@pytest.mark.parametrize(("limit", "longest"), [(8192, 1000), (700, 700)])
def test_the_longest_sum_that_the_guard_admits_is_tried(limit, longest):
    domain = Domain(
        arguments={},
        sizes={"batch": NARROWED, "rows": NARROWED, "tokens": NARROWED},
        sums={"total": (Size(variables=("rows",)), Size(variables=("tokens",)))},
        products=(Size(variables=("batch", "total"), within=SizeRange(low=1, high=limit)),),
    )
    points = _points(domain, {"batch": 2, "rows": 12, "tokens": 20}, (), ())
    assert max(each["rows"] + each["tokens"] for each in points) == longest
