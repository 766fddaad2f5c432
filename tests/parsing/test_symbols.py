import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hyperloom.parsing.symbols import ANONYMOUS, DEMANGLERS, parse_symbol, same_kernel

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
BF16 = "_ZN3lib10scale_rowsIDF16bLi256EEEvPT_if"


@pytest.mark.parametrize(
    ("text", "qualified", "template_arguments", "parameters"),
    [
        ("_row_sum.kd", "_row_sum", None, None),
        ("void lib::scale<float, 4>(float*, int) [clone .kd]", "lib::scale", 2, 2),
        ("void (anonymous namespace)::f<long>((anonymous namespace)::Params)", f"{ANONYMOUS}::f", 1, 1),
        ("std::enable_if<((8)>(0))&&ok<a::B>::value, void>::type lib::f<a::B, 8>(a::B*)", "lib::f", 2, 1),
        ("std::enable_if<!(1<2), void>::type lib::f<1>(std::array<char*, 2ul>, int)", "lib::f", 1, 2),
        ("void lib::f<g(int)::{lambda(float, int)#1}, &(void h<int>(int))>()", "lib::f", 2, 0),
        ("plain_cpp(float*, int)", "plain_cpp", None, 2),
        ("void lib::scale<float, std::pair<in...", "lib::scale", None, None),
        ("_ZN3lib12_GLOBAL__N_15scaleIfEEvPT_.kd", f"lib::{ANONYMOUS}::scale", 1, 1),
        ("_ZL5scalePfi", "scale", None, 2),
    ],
)
def test_names(text, qualified, template_arguments, parameters):
    symbol = parse_symbol(text)
    assert (symbol.qualified, symbol.template_arguments, symbol.parameters) == (
        qualified,
        template_arguments,
        parameters,
    )
    assert not symbol.is_prefix


def test_a_second_demangler_reads_the_bf16_that_the_first_cannot():
    pytest.importorskip("pycxxfilt", reason="it has no build for Python 3.10")
    assert parse_symbol(BF16, DEMANGLERS[:1]).parameters is None
    assert parse_symbol(BF16).parameters == 3


@pytest.mark.parametrize("demanglers", [(), (lambda text: text,), (lambda text: "void other::name(int)",)])
def test_the_prefix_serves_when_demanglers_are_absent_or_echo_or_err(demanglers):
    assert parse_symbol(BF16, demanglers).qualified == "lib::scale_rows"


@pytest.mark.parametrize("text", ["_ZN3lib10scale_r...", "void lib::scale_r...", "scale_r..."])
def test_a_name_cut_short_is_a_prefix(text):
    symbol = parse_symbol(text)
    assert (symbol.name, symbol.is_prefix) == ("scale_r", True)


@pytest.mark.parametrize("text", ["std::enable_if<(8 > 0), vo...", "_ZN3lib...", "void lib::..."])
def test_a_name_cut_before_the_function_has_none(text):
    assert parse_symbol(text).name == ""


def test_same_kernel():
    full = "void lib::scale<float>(float*)"
    assert same_kernel("void lib::sca...", full)
    assert same_kernel("void lib::scale", full)
    assert not same_kernel("void lib::scale<int>(int*)", full)
    assert not same_kernel("scale", full)


names = st.from_regex(r"k[a-z0-9_]{0,20}", fullmatch=True)
scopes = st.lists(names | st.just(ANONYMOUS), max_size=3)
types = st.recursive(
    st.sampled_from(["int", "c10::Half const*", "(lib::Mode)0", f"{ANONYMOUS}::P", "((1)>(2))"]),
    lambda inner: st.lists(inner, min_size=1, max_size=4).map(lambda items: f"ck::T<{', '.join(items)} >"),
)


@seeded
@given(scopes, names, st.lists(types, min_size=1, max_size=5), st.integers(0, 9), st.integers(1, 99))
def test_any_signature_whole_or_cut(scope, name, arguments, parameters, keep):
    head = f"void {'::'.join([*scope, name])}"
    tail = f"<{', '.join(arguments)} >({', '.join(['float*'] * parameters)})"
    whole = parse_symbol(head + tail)
    assert (whole.namespace, whole.name) == (tuple(scope), name)
    assert (whole.template_arguments, whole.parameters) == (len(arguments), parameters)
    assert parse_symbol(f"{head}{tail[:keep]}...").qualified == whole.qualified


@seeded
@given(st.lists(names, min_size=2, max_size=4), st.integers(1, 400))
def test_any_mangled_name_however_long(parts, arguments):
    text = f"_ZN{''.join(f'{len(part)}{part}' for part in parts)}I{'DF16b' * arguments}EEvPf"
    assert parse_symbol(text, DEMANGLERS[:2]).qualified == "::".join(parts)


@seeded
@given(st.sampled_from(["", "_Z", "_ZN", "void "]), st.text("<>(){},: _ZNEI019a.\0\u00e9"))
def test_no_text_yields_a_name_that_it_does_not_hold(start, rest):
    symbol = parse_symbol(start + rest, ())
    assert symbol.name in start + rest
