"""What a run says to those who serve a model: the engine's own figures, and the calls that patches serve."""

from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from hyperloom.judge.domains.description import as_written, joined
from hyperloom.judge.domains.patterns import leaves
from hyperloom.records.domain import Domain, Size, SizeRange
from hyperloom.records.judging import BatchResult, GreedyOutputs, PatchedLaunches, Validation
from hyperloom.records.run import Dispatched
from hyperloom.text import counted

ONE_PAIR = (
    "The interval covers the repeats within one start of each side, after warm-up. It does not cover how one "
    "start differs from the next; --validate 3 does."
)
LOSSES = (
    "Some of those were slower. That may be the patches, or how one start differs from the next. "
    "Run with --validate 3 before you serve such traffic."
)


def engine_lines(validation: Validation) -> Iterator[str]:
    if validation.batches:
        asked, *others = validation.batches
        before, after = geometric_mean(validation.original), geometric_mean(validation.patched)
        starts = len(validation.original)
        covered = f"The interval is over {starts} starts of each side." if starts > 1 else ONE_PAIR
        yield (
            f"The engine's throughput on {asked.batch}: {asked.gain}, "
            f"from {before:,.0f} to {after:,.0f} tokens per second. {covered}"
        )
        if others:
            yield f"On other batches, as prompts x tokens in + out: {', '.join(map(_briefly, others))}."
        if starts == 1 and any(each.gain.high < 1 for each in others):
            yield LOSSES
    if ran := {launches.kernel: launches.patched for launches in validation.launches if launches.patched}:
        total = sum(launches.total for launches in validation.launches)
        yield (
            f"Of {total:,} launches from Python of the patched files' kernels, in start-up and one round, "
            f"{sum(ran.values()):,} ran patched code: {', '.join(f'{name} {ran[name]:,}' for name in ran)}."
        )
    elif validation.launches:
        yield "No Triton launch ran patched code in the engine, so its figures say nothing of those patches."
    if validation.greedy:
        yield _greedy(validation.greedy)


def served_lines(kernels: Sequence[Dispatched], launches: Sequence[PatchedLaunches] = ()) -> Iterator[str]:
    """A model has a dozen fused patches, whose ranges are far wider than its calls."""
    guarded = [kernel for kernel in kernels if kernel.served is not None]
    whole = [kernel for kernel in guarded if kernel.kind == "chain" and round(kernel.served or 0, 2) == 1]
    if len(whole) > 1:
        yield (
            f"The {len(whole)} fused patches serve about 100% of their calls. "
            "The report gives the batch sizes and lengths that each serves."
        )
        guarded = [kernel for kernel in guarded if kernel not in whole]
    for kernel in guarded:
        # A copy's name starts with its kernel's.
        own = [each for each in launches if kernel.source and each.kernel.startswith(kernel.source.function)]
        if own and not any(each.patched for each in own):
            yield (
                f"The patch for {kernel.name} served none of the engine's launches, "
                "whose arguments differ from the recorded ones. It gains nothing there."
            )
        else:
            yield _served(kernel)


def _served(kernel: Dispatched) -> str:
    sizes = [f"{axis} {joined(spans)}" for axis, spans in _axes(kernel.domain).items()]
    where = f", at {'; '.join(sizes)}" if sizes else ""
    if limits := [size.within for domain in kernel.domain for size in domain.products if size.within]:
        where += f", with a product {joined(limits)}"
    return f"The patch for {kernel.name} serves about {kernel.served:.0%} of its calls{where}."


def _briefly(result: BatchResult) -> str:
    batch = result.batch
    return f"{batch.prompts}x{batch.input_len}+{batch.output_len} {result.gain.estimate:.2f}x"


def _greedy(greedy: GreedyOutputs) -> str:
    if greedy.same_whole == greedy.prompts:
        return f"Greedy outputs are the same for all of {counted(greedy.prompts, 'prompt')}."
    text = (
        f"Of {counted(greedy.prompts, 'prompt')}, {greedy.same_whole} keep their whole greedy output, "
        f"and {greedy.same_first} their first token."
    )
    if greedy.unpatched_same_whole is None:
        return text
    return f"{text} Between two rounds without patches, {greedy.unpatched_same_whole} keep the whole."


def _axes(domains: Sequence[Domain]) -> dict[str, list[SizeRange]]:
    """Each variable goes by the first axis that has it. Other rows may have one size there."""
    axes: dict[str, list[SizeRange]] = {}
    rows = [dict(_sizes(domain)) for domain in domains]
    for domain, sizes in zip(domains, rows, strict=True):
        left = dict(domain.sizes)
        for axis, size in sizes.items():
            if left.pop(str(size), None) is not None:
                axes[axis] = []
    for domain, sizes in zip(domains, rows, strict=True):
        for axis in axes.keys() & sizes.keys():
            size = sizes[axis]
            if not size.variables:
                axes[axis].append(size.within or SizeRange(low=size.at({}), high=size.at({})))
            elif str(size) in domain.sizes:
                axes[axis].append(domain.sizes[str(size)])
    return axes


def _sizes(domain: Domain) -> Iterator[tuple[str, Size]]:
    for name, argument in domain.arguments.items():
        for number, leaf in enumerate(each for each in leaves(argument) if each.shape):
            tensor = as_written(name) + (f"[{number}]" if argument.items else "")
            yield from ((f"{tensor}.shape[{axis}]", size) for axis, size in enumerate(leaf.shape))
