from hypothesis import given
from hypothesis import strategies as st

from hyperloom.patches.diff import apply_diff, parse_diff
from hyperloom.patches.guards.copy_diff import copy_diff

TEXTS = st.text("ab\n", max_size=40)


@given(
    before=TEXTS, insertions=st.lists(st.tuples(st.integers(0, 40), TEXTS), max_size=4), cut=st.integers(0, 2)
)
def test_it_applies_to_give_the_new_text(tmp_path_factory, before, insertions, cut):
    path, after = tmp_path_factory.getbasetemp() / "copy_diff.txt", before[cut:]
    for at, text in insertions:
        after = after[:at] + text + after[at:]
    path.write_text(before)
    if after != before:
        assert apply_diff(copy_diff(path.parent, path, before, after), path.parent)[0].text == after


def test_shipped_lines_are_not_paired_with_their_twins(tmp_path):
    before = "f(\na\nb\n) {\nc\nd\ne\n}\n"
    after = "g(\na\nb\n) {\nc\nd\ne\nmore\n}\n" + before.replace("{\n", "{\ndispatch\n")
    [hunk] = parse_diff(copy_diff(tmp_path, tmp_path / "a.cpp", before, after))[0].hunks
    assert "".join(line[0] for line in hunk.lines) == "+" * 9 + "    +   "
