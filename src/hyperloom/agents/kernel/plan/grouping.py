"""Sorts every kernel's time into opportunities, each with its next step."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from hyperloom.agents.kernel.plan import functions, steps
from hyperloom.agents.kernel.plan.attention import Attention, attention_of
from hyperloom.agents.kernel.plan.floors import Work
from hyperloom.agents.kernel.plan.gemms import Product, Shape, product_of
from hyperloom.agents.kernel.plan.tables import aiter, tunableop
from hyperloom.agents.kernel.sources.families import ATEN, BY_REASON
from hyperloom.parsing.symbols import parse_symbol
from hyperloom.records.plan import Fuse, Gemm, Moe, Opportunity, Plain, TableKey
from hyperloom.records.triage import Frame, Kernel, OperatorCall, Usage, Vendor
from hyperloom.text import counted
from hyperloom.workload.chains.uses import LAUNCH_US

_ROUNDING_US = 0.01


@dataclass(frozen=True)
class _Part:
    kernel: Kernel
    usage: Usage
    calls: float
    """Of the operator that gives the shape."""
    work: Work | None = None
    product: Product | None = None


class Grouping:
    def __init__(self, installed: aiter.Aiter, vendor: Vendor | None, commands: steps.Commands) -> None:
        self._aiter, self._target, self._vendor, self._commands = (
            installed,
            installed.target,
            vendor,
            commands,
        )

    def opportunities(self, kernels: Sequence[Kernel], usages: Sequence[Usage]) -> Iterator[Opportunity]:
        own: defaultdict[str, list[_Part]] = defaultdict(list)
        gemms: defaultdict[Shape, list[_Part]] = defaultdict(list)
        attentions: defaultdict[Attention, list[_Part]] = defaultdict(list)
        keys: defaultdict[Attention, set[int]] = defaultdict(set)
        experts: defaultdict[OperatorCall, list[_Part]] = defaultdict(list)
        libraries: defaultdict[str, list[_Part]] = defaultdict(list)
        small, others, placed = [], [], {usage.kernel for usage in usages if usage.operators}
        for kernel, usage in _all_usages(kernels, usages):
            call, shape = _shaped(usage)
            part = _Part(
                kernel,
                usage,
                usage.calls / call.launches if call else usage.calls,
                shape.work if shape else None,
                shape if isinstance(shape, Product) else None,
            )
            moe = next((call for call in usage.operators if call.name == aiter.MOE_OPERATOR), None)
            if kernel.status == "patchable":
                own[kernel.name].append(part)
            elif moe and moe.tensors:
                experts[moe].append(_Part(kernel, usage, usage.calls / moe.launches))
            elif isinstance(shape, Product):
                gemms[shape.shape].append(part)
            elif shape:
                attentions[shape.group].append(part)
                keys[shape.group].add(shape.keys)
            elif kernel.status == "unresolved":
                own[kernel.name].append(part)
            elif kernel.reason == ATEN.reason and usage.frames:
                small.append(usage)
                continue
            else:
                libraries[_library_of(kernel, usage, kernel.name in placed)].append(part)
            others.append(usage)
        yield from map(self._kernel, own.values())
        yield from (self._gemm(shape, parts) for shape, parts in gemms.items())
        for group, parts in attentions.items():
            yield self._library("attention", group.title(keys[group]), parts)
        yield from (self._moe(call, parts) for call, parts in experts.items())
        yield from (self._fuse(*entry) for entry in functions.by_function(small, others).items())
        for title, parts in libraries.items():
            kind = "collective" if parts[0].kernel.kind == "collective" else "library"
            count = counted(len({part.kernel.name for part in parts}), "kernel")
            yield self._library(kind, f"{title} ({count})", parts)

    def _kernel(self, parts: Sequence[_Part]) -> Opportunity:
        kernel = parts[0].kernel
        advice, command = steps.for_kernel(kernel, self._commands)
        # One of several kernels under an operator does an unknown part of its work.
        is_whole = all(part.calls == part.usage.calls for part in parts)
        figures = self._figures(parts, is_whole) | {
            "calls": kernel.calls,
            "advice": advice,
            "command": command,
        }
        if kernel.fusable and kernel.source:
            place = Frame(
                path=str(kernel.source.path), line=kernel.source.line, function=kernel.source.function
            )
            return Fuse(title=f"Fuse {kernel.name}", function=place, **figures)
        symbol = parse_symbol(kernel.name)
        return Plain(
            kind="kernel", title=symbol.qualified if symbol.cpp and symbol.name else kernel.name, **figures
        )

    def _gemm(self, shape: Shape, parts: Sequence[_Part]) -> Gemm:
        forms, tables = [], []
        for part in parts:
            assert part.product
            innermost = product_of(part.usage.operators[0]) or part.product
            forms.append(innermost.form)
            key = self._aiter.gemm_key(part.usage, part.product)
            tables += [key, *tunableop.keys_of(innermost, self._aiter.fp8)]
        keys = _distinct(tables)
        advice, command = steps.for_tables(keys, _hottest(parts), self._vendor, self._commands)
        return Gemm(
            title=shape.title,
            **shape._asdict(),
            forms=tuple(dict.fromkeys(forms)),
            tables=keys,
            advice=advice,
            command=command,
            **self._figures(parts),
        )

    def _moe(self, call: OperatorCall, parts: Sequence[_Part]) -> Moe:
        keys = _distinct([self._aiter.moe_key(call)])
        advice, command = steps.for_tables(keys, _hottest(parts), self._vendor, self._commands)
        shapes = (" x ".join(map(str, tensor.shape)) for tensor in call.tensors[:2])
        title = f"AITER MoE on {', with weights '.join(shapes)}"
        return Moe(title=title, tables=keys, advice=advice, command=command, **self._figures(parts))

    def _library(self, kind: str, title: str, parts: Sequence[_Part]) -> Plain:
        advice, command = steps.for_kernel(_hottest(parts), self._commands)
        return Plain(kind=kind, title=title, advice=advice, command=command, **self._figures(parts))

    def _fuse(self, function: Frame, usages: Sequence[Usage]) -> Fuse:
        times = Counter[str]()
        for usage in usages:
            times[functions.operator_of(usage)] += usage.time_us  # type: ignore[assignment]
        time_us, work = sum(usage.time_us for usage in usages), functions.fused_work(usages)
        floor_us = work.floor_us(self._target) if work else None
        if floor_us and floor_us <= time_us:
            floor_us = min(time_us, max(floor_us, LAUNCH_US * functions.calls_of(usages)))
        advice, command = steps.for_function([name for name, _ in times.most_common()], self._commands)
        place = f"{PurePosixPath(function.path).name}:{function.line}"
        return Fuse(
            title=f"Small operators in {function.function}, {place}",
            function=function,
            time_us=time_us,
            calls=round(sum(usage.calls for usage in usages)),
            floor_us=floor_us if floor_us and floor_us <= time_us else None,
            advice=advice,
            command=command,
            kernels=tuple(dict.fromkeys(usage.kernel for usage in usages)),
        )

    def _figures(self, parts: Sequence[_Part], has_floor: bool = True) -> dict[str, Any]:
        time_us = sum(part.usage.time_us for part in parts)
        names = tuple(dict.fromkeys(part.kernel.name for part in parts))
        figures = {"time_us": time_us, "calls": round(sum(part.calls for part in parts)), "kernels": names}
        works = [(part.work, part.calls) for part in parts if part.work and part.calls]
        if not has_floor or len(works) < len(parts) or not time_us:
            return figures
        may_use_tf32 = any(re.search(r"tf32|xf32|_S_MX|nvjet_s|tensorop_s", name) for name in names)
        floor_us = sum((work.floor_us(self._target, may_use_tf32) or 0) * calls for work, calls in works)
        return figures | {
            "floor_us": min(floor_us, time_us)
            or None,  # Weights that stay in a cache beat the memory's rate.
            "teraflops": sum(work.flops * calls for work, calls in works) / time_us / 1e6,
            "terabytes_per_s": sum(work.bytes * calls for work, calls in works) / time_us / 1e6 or None,
        }


def _all_usages(kernels: Sequence[Kernel], usages: Sequence[Usage]) -> Iterator[tuple[Kernel, Usage]]:
    """With one more for the part of each kernel's time whose place is unknown."""
    by_name = defaultdict(list)
    for usage in usages:
        by_name[usage.kernel].append(usage)
    for kernel in kernels:
        known = by_name[kernel.name]
        yield from ((kernel, usage) for usage in known)
        rest_us = kernel.time_us - sum(usage.time_us for usage in known)
        if rest_us > _ROUNDING_US or not (known or kernel.timed_with):
            calls = max(0, kernel.calls - sum(usage.calls for usage in known))
            yield kernel, Usage(kernel=kernel.name, calls=calls, time_us=rest_us)


def _shaped(usage: Usage) -> tuple[OperatorCall | None, Product | Attention | None]:
    """The outermost operator that is a GEMM or an attention, so that its helper kernels count in it."""
    for call in reversed(usage.operators):
        if shape := product_of(call) or attention_of(call):
            return call, shape
    return None, None


def _library_of(kernel: Kernel, usage: Usage, is_placed_elsewhere: bool) -> str:
    """Its group's title."""
    operator = usage.operators[0].name if usage.operators else ""
    if re.match(r"aten::\w*conv(?!ert)", operator):
        return "Convolutions"
    title = BY_REASON[kernel.reason].title if kernel.reason in BY_REASON else kernel.reason
    if kernel.kind in ("aiter_ck", "aiter_asm") and "::" in operator:
        return f"{title} under {operator}"
    is_unplaced = is_placed_elsewhere and not usage.operators and not usage.frames
    return f"{title}, where the launch was not recorded" if is_unplaced else title


def _hottest(parts: Sequence[_Part]) -> Kernel:
    return max(parts, key=lambda part: part.usage.time_us).kernel


def _distinct(keys: Sequence[TableKey | None]) -> tuple[TableKey, ...]:
    return tuple({key.model_dump_json(): key for key in keys if key}.values())
