import ast
import gc
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hyperloom.runtime.loading.syntax import parse_expression, parse_text


class Litter:
    """Freed only by a collection, and then lets other threads run."""

    def __init__(self):
        self.cycle = self

    def __del__(self):
        time.sleep(0.002)


def test_threads_parse_at_once_while_garbage_is_collected():
    def parse_at(depth):
        if depth:
            return parse_at(depth - 1)
        Litter()
        return len(parse_text("x = f(a, [b, {c: d}])\n" * 300).body)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(parse_at, [0, 3, 7, 12] * 15)) == {300}


def test_a_child_that_is_forked_in_the_middle_of_a_parse_can_parse():
    has_begun = threading.Event()

    class SlowText(str):
        def removeprefix(self, prefix):
            has_begun.set()
            time.sleep(0.3)
            return str(self)

    child = multiprocessing.get_context("fork").Process(target=parse_text, args=["x"])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(parse_text, SlowText("x"))
        assert has_begun.wait(20)
        child.start()
    child.join(20)
    child.kill()
    assert child.exitcode == 0


def test_collection_goes_on_after_a_syntax_error():
    with pytest.raises(SyntaxError):
        parse_text("def")
    assert gc.isenabled()


def test_a_bom_and_invalid_escapes_pass_without_a_warning(recwarn):
    assert ast.unparse(parse_text('\ufeffpattern = "\\d"')) == "pattern = '\\\\d'"
    assert not recwarn


def test_an_expression_may_span_lines_but_not_statements():
    assert ast.unparse(parse_expression("a,\n  b")) == "(a, b)"
    with pytest.raises(SyntaxError):
        parse_expression("a)\n(b")
