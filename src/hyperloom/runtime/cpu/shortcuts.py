"""Spares Triton's interpreter the work that changes no result, which is most of its time."""

import dataclasses
from typing import Any

import triton.language as tl
from triton.runtime import interpreter as stock


def take_shortcuts() -> None:
    _skip_unread_overflow_tests()
    _patch_once_in_a_launch()
    _remember_numpy_types()
    _remember_block_types()
    _remember_tensor_shapes()
    _leave_equal_shapes()


def _skip_unread_overflow_tests() -> None:
    """Each integer operation is repeated in 64 bits, for an assertion that only `debug` makes."""
    builder = stock.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)


def _patch_once_in_a_launch() -> None:
    """Each call of a device function, such as `tl.sum`, searches all of `tl` for what to swap."""
    patch, launch = stock._patch_lang, stock.GridExecutor.__call__
    launches: list[set[int]] = []

    def patch_once(function: Any) -> Any:
        if launches:
            if id(function.__globals__) in launches[-1]:
                return None
            launches[-1].add(id(function.__globals__))
        return patch(function)

    def launch_anew(*args: Any, **kwargs: Any) -> Any:
        launches.append(set())
        try:
            return launch(*args, **kwargs)
        finally:
            launches.pop()

    stock._patch_lang, stock.GridExecutor.__call__ = patch_once, launch_anew


def _remember_numpy_types() -> None:
    find, known = stock._get_np_dtype, dict[str, Any]()

    def numpy_type(kind: Any) -> Any:
        if kind.name not in known:
            known[kind.name] = find(kind)
        return known[kind.name]

    stock._get_np_dtype = numpy_type


def _remember_block_types() -> None:
    define, known = tl.block_type.__init__, dict[Any, dict[str, Any]]()

    def define_once(self: Any, element_ty: Any, shape: Any) -> None:
        if type(shape) not in (list, tl.tuple):
            return define(self, element_ty, shape)  # type: ignore[no-any-return]
        sizes = [each.value if type(each) is tl.constexpr else each for each in shape]
        key = (element_ty.name, *sizes, *map(type, sizes))  # 4.0 equals 4, and is refused.
        if key not in known:
            define(self, element_ty, shape)
            known[key] = dict(vars(self))
        vars(self).update(known[key], element_ty=element_ty)

    tl.block_type.__init__ = define_once


def _remember_tensor_shapes() -> None:
    define, known = tl.tensor.__init__, dict[str, dict[str, Any]]()

    def define_once(self: Any, handle: Any, type: Any) -> None:
        if fields := known.get(type.name):
            vars(self).update(fields, handle=handle, type=type, dtype=type.scalar)
        else:
            define(self, handle, type)
            known[type.name] = vars(self) | {"handle": None}

    tl.tensor.__init__ = define_once


def _leave_equal_shapes() -> None:
    semantic = stock.interpreter_semantic
    broadcast = semantic.broadcast_impl_value

    def unless_equal(left: Any, right: Any) -> Any:
        one, other = left.type, right.type
        if type(one) is type(other) is tl.block_type and one.shape.values == other.shape.values:
            return left, right
        return broadcast(left, right)

    semantic.broadcast_impl_value = unless_equal
