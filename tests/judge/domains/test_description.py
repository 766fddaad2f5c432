import random
import re
from pathlib import Path

from hyperloom.judge.domains.description import describe_guard, joined
from hyperloom.records.domain import Domain, Guard, GuardRow, Pattern, Size, SizeRange
from hyperloom.targets import target_named


def tensor(*shape):
    sizes = (Size(variables=(each,)) if isinstance(each, str) else Size(factor=each) for each in shape)
    return Pattern(kind="tensor", value="float32", shape=tuple(sizes))


def attention(low, high, sequences=8):
    arguments = {name: tensor("n", 64) for name in ("q", "k", "v", "out")} | {"lengths": tensor("m")}
    sizes = {"n": SizeRange(low=low, high=high), "m": SizeRange(low=1, high=sequences)}
    return Domain(arguments=arguments, sizes=sizes)


def served(*domains):
    rows = tuple(GuardRow(domain=each, cases=()) for each in domains)
    guard = Guard(name="k", path=Path("k.py"), target=target_named("H100"), rows=rows)
    return describe_guard(guard)[0].removeprefix("It serves ").partition(". Strides")[0].split("; ")


def test_neighbouring_rows_share_a_clause_that_shows_each_variable():
    assert served(attention(513, 1024), attention(33, 64), attention(257, 512)) == [
        "q float32[n, 64], k float32[n, 64], v float32[n, 64], lengths float32[m], ... "
        "with n from 33 to 64 and from 257 to 1024 and m from 1 to 8"
    ]


def test_rows_that_differ_in_more_keep_their_own_clauses():
    one = Domain(arguments={"q": tensor(1, 64)})
    wide, narrow, exact = served(attention(9, 16), attention(5, 8, sequences=4), one, one)
    assert wide.endswith("n from 9 to 16 and m from 1 to 8")
    assert narrow.endswith("n from 5 to 8 and m from 1 to 4")
    assert exact == "just q float32[1, 64]"


def test_joined_ranges_name_just_the_sizes_that_were_in_them():
    chance = random.Random(0)

    def span():
        low, step = chance.randint(1, 20), chance.choice([1, 2, 4])
        return SizeRange(low=low, high=low + step * chance.randint(0, 4), step=step)

    for _ in range(300):
        spans = [span() for _ in range(4)]
        named = set()
        for clause in joined(spans).split(" and "):
            low, high, step = [*map(int, re.findall(r"\d+", clause)), None, None][:3]
            named.update(range(low, (high or low) + 1, step or 1))
        assert named == {size for each in spans for size in each.values}
