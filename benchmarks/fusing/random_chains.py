"""Seeded chains of operators, with views, broadcasts and writes through aliases.

Every operator here rounds alike on all devices, and sums are of small whole numbers. So results are equal.
"""

import contextlib
import itertools
import math
import random
from dataclasses import dataclass

import torch
from fusing.fused import PRIMES

WIDTHS = (1, 2, 6, 8, 16, 20, 48, 128, 384, 640)
FLOATS = ("bfloat16", "bfloat16", "float16", "float32")
INPUTS = (
    "draw(b, t, h, w)",
    "draw(b, t, h * w)",
    "draw(b, t, h, w).transpose(1, 2)",
    "draw(b, h * w, t).transpose(1, 2)",
    "draw(b, t, 3, h, w)[:, :, 1]",
    "draw(b, t, h, w + 4)[..., 3:-1]",
    "draw(b, t, h, 2 * w)[..., 1::2]",
    "draw(b, 1, h, w).expand(b, t, h, w)",
    "draw(t, b, h, w).transpose(0, 1)",
)
LESSER_INPUTS = ("draw(w)", "draw(h, w)", "draw(t, 1, w)", "draw(b, 1, h * w)", "draw(b, t, 1, 1)", "draw(1)")
POINTWISE = (
    *("{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} * {b}", "{a} / ({b}.abs() + 1)", "-{a}", "1 - {a}"),
    *("{a} * 1.5", "{a}.abs()", "{a}.relu()", "{a}.clamp(-1, 2)", "torch.maximum({a}, {b})", "{a}.floor()"),
    *("torch.where({a} > {b}, {a}, 0.5)", "{a}.masked_fill({b} < 0, 2.0)", "{a} * ({b} >= 0)", "{a} ** 2"),
    *("{a}.to(torch.{dtype})", "{a}.clamp(-9, 9).to(torch.int8) * {b}", "{a}.contiguous()", "{a}.clone()"),
    *("{a}.repeat(*[1] * ({a}.ndim - 1), 2)", "{a}.repeat_interleave(2, {axis})", "torch.ones_like({a})"),
    "{a} * {b}.float().floor().clamp(-1, 1).sin().sign()",
)
REDUCTIONS = (
    *("{a}.amax(-1, keepdim=True)", "{a} - {a}.amin(-1, keepdim=True)", "{a}.abs().amax(-1)"),
    *("{a}.float().round().clamp(-4, 4).sum(-1, keepdim=True) + {b}", "{a}.max(-1).indices.float()"),
)
VIEWS = (
    *("{a}.transpose({axis}, {other})", "{a}.unsqueeze({axis})", "{a}.flatten(-2)", "{a}.flatten(0, 1)"),
    *("{a}.unflatten(-1, (-1, {few}))", "{a}.unflatten(-1, ({few}, -1))", "{a}.chunk({few}, -1)[{bit}]"),
    *("{a}[..., {bit}::{few}]", "{a}[..., {few}:]", "{a}[..., :-{few}]", "{a}.select({axis}, {bit})"),
    *("{a}.unbind(-1)[{bit}]", "{a}.expand_as({b})", "{a}.reshape({b}.shape)", "{a}.chunk(2, -2)[{bit}]"),
)
JOINS = (
    *("torch.cat([{a}, {b}], -1)", "torch.stack([{a}, {b}], -1).flatten(-2)", "torch.stack([{a}] * 3, -1)"),
    "torch.cat([-{a}.chunk(2, -1)[1], {a}.chunk(2, -1)[0]], -1)",
    *(
        "torch.cat([{a}, {b}], {axis})",
        "torch.stack([{a}, {b}], {axis})",
        "torch.cat([{a}, {a}[..., :0]], -1)",
    ),
    "torch.cat([{a}.new_ones(*{a}.shape[:{axis}], 4, *{a}.shape[{axis} + 1:]), {a}], {axis})",
)
WRITES = (
    *("{a}.add_({b})", "{a}.mul_(0.5)", "{a}.copy_({b})", "{a}[..., {bit}::{few}].neg_()"),
    *("{a}[..., :{few}].zero_()", "{a}[..., {bit}::2].copy_({b}[..., ::2])"),
)
STEPS = (POINTWISE, POINTWISE, POINTWISE, REDUCTIONS, VIEWS, VIEWS, JOINS, WRITES)
MOST_ELEMENTS = 1 << 21


@dataclass(frozen=True)
class Chain:
    text: str
    draws: dict[str, tuple[str, str]]
    """Each input's expression and dtype."""
    heads: int = 1
    width: int = 1

    def __call__(self, **inputs):
        scope = {"torch": torch}
        exec(self.text, scope)
        return scope["chain"](**inputs)

    def inputs(self, batch, tokens, device="cpu"):
        def draw(expression, dtype):
            scope = {"b": batch, "t": tokens, "h": self.heads, "w": self.width}
            scope["draw"] = lambda *shape: torch.randn(shape, device=device).to(getattr(torch, dtype))
            return eval(expression, scope)

        return {name: draw(*each) for name, each in self.draws.items()}


def random_chain(seed):
    dice = random.Random(seed)
    expressions = [dice.choice(INPUTS), dice.choice(INPUTS), dice.choice(LESSER_INPUTS)]
    draws = {name: (each, dice.choice(FLOATS)) for name, each in zip("xyz", expressions, strict=True)}
    sizes = dice.choice((1, 2, 3, 4)), dice.choice(WIDTHS)
    values, lines = Chain("", draws, *sizes).inputs(**PRIMES), []
    for number in range(dice.randint(2, 12)):
        steps = dice.choice(STEPS)
        for _ in range(20):
            with contextlib.suppress(RuntimeError, IndexError, ValueError):
                expression, values[f"v{number}"] = _step(dice, steps, values)
                lines.append(f"v{number} = {expression}")
                break
    results = [list(values)[-1], *dice.sample(list(values), dice.randint(0, 2))]
    body = "".join(f"    {line}\n" for line in [*lines, f"return [{', '.join(results)}]"])
    return Chain(f"def chain(x, y, z):\n{body}", draws, *sizes)


def _step(dice, steps, values):
    """Raises if the operator does not fit the operands that were drawn."""
    names = list(values)
    first, second = dice.choice(names[-2:] if dice.random() < 0.7 else names), dice.choice(names)
    if steps is WRITES and any(torch._C._is_alias_of(values[first], values[each]) for each in "xyz"):
        raise ValueError("inputs are never written")
    if steps is WRITES and 0 in values[first].stride():
        raise ValueError("torch leaves writes to a broadcast tensor undefined")
    if steps is WRITES and torch._C._is_alias_of(values[first], values[second]):
        raise ValueError("and those that overlap their source")
    axis, other = (dice.randrange(max(1, values[first].ndim)) for _ in range(2))
    numbers = {"axis": axis, "other": other, "bit": dice.randrange(2), "few": dice.choice((2, 2, 3, 4))}
    expression = dice.choice(steps).format(a=first, b=second, dtype=dice.choice(FLOATS), **numbers)
    lengths = itertools.zip_longest(values[first].shape[::-1], values[second].shape[::-1], fillvalue=1)
    if second in expression and math.prod(map(max, lengths)) > MOST_ELEMENTS:
        raise ValueError("too large")
    result = eval(expression, {"torch": torch, **values})
    if not 0 < result.numel() <= MOST_ELEMENTS or not result.is_floating_point():
        raise ValueError("no use to later steps")
    return expression, result
