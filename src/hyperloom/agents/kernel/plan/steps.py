"""The advice and the next command for each kind of opportunity."""

from collections.abc import Sequence
from dataclasses import dataclass

from hyperloom.agents.kernel.plan.tables import tunableop
from hyperloom.agents.kernel.sources.families import BY_REASON
from hyperloom.records.plan import TableKey
from hyperloom.records.run import Dispatched, Skipped
from hyperloom.records.triage import Gaps, Kernel, Vendor

Step = tuple[str, str | None]
_MOST_NAMED = 6


@dataclass(frozen=True)
class Commands:
    """Those that depend on what was analysed."""

    tune_tables: str
    analyze: str = "hyperloom analyze TRACE"
    run_id: str | None = None
    """Of a run that had a workload."""


def for_kernel(kernel: Kernel, commands: Commands) -> Step:
    if isinstance(kernel, Dispatched):
        return _after_run(kernel, commands)
    if family := BY_REASON.get(kernel.reason):
        if commands.run_id and family.command and family.command.startswith("hyperloom"):
            return "They are in no chain that this run could fuse. Try torch.compile on their callers.", None
        return family.advice, family.command
    if not kernel.source:
        command = (
            f"{commands.analyze} --source-root DIR" if "--source-root" in (kernel.advice or "") else None
        )
        return f"{kernel.reason} {kernel.advice or ''}".strip(), command
    place = f"{kernel.source.path.name}:{kernel.source.line}"
    if kernel.build_missing:
        return f"It is defined at {place}. To tune it, it must be rebuilt, but {kernel.build_missing}.", None
    if commands.run_id and isinstance(kernel, Skipped):
        return f"It is defined at {place}, and was not tried: {kernel.skipped}.", None
    if kernel.kind == "flydsl":
        return f"Have a model rewrite it, at {place}.", "hyperloom run --backend agent -- COMMAND"
    return f"Tune it, at {place}.", "hyperloom run -- COMMAND"


def _after_run(kernel: Dispatched, commands: Commands) -> Step:
    if not kernel.patch:
        written = any(attempt.backend == "agent" for attempt in kernel.attempts)
        command = None if written or kernel.fusable else "hyperloom run --backend tune,agent -- COMMAND"
        return f"This run has no patch for it: {kernel.decision}.", command
    if kernel.decision == "keep":
        return "This run's patch is faster.", f"hyperloom apply {commands.run_id}"
    return "This run's patch has not been timed. Time it on the GPU.", f"hyperloom verify {commands.run_id}"


def for_function(operators: Sequence[str], commands: Commands) -> Step:
    names = [name.removeprefix("aten::") for name in operators]
    if len(names) == 1:
        is_copy = names[0] in ("copy_", "clone", "contiguous", "_to_copy")
        return (
            "It only copies. Let the next kernel take this layout or dtype."
            if is_copy
            else f"Its one small operator is {names[0]}. Move that into the kernel before or after it."
        ), None
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return f"Fuse {', '.join(names[:_MOST_NAMED])}{more}.", "hyperloom run --backend fuse -- COMMAND"


def for_tables(keys: Sequence[TableKey], kernel: Kernel, vendor: Vendor | None, commands: Commands) -> Step:
    if isinstance(kernel, Dispatched) and kernel.patch:
        return "This run's row is faster.", f"hyperloom export {commands.run_id} DIR"
    if isinstance(kernel, Dispatched):
        return f"This run has no row for it: {kernel.decision}. A narrower dtype may gain.", None
    if vendor == "nvidia":
        return "cuBLAS leaves little to tune. A narrower dtype, or fewer and larger products, may gain.", None
    if not keys:
        return for_kernel(kernel, commands)
    said = list(dict.fromkeys(map(_table_text, keys)))
    command = None if all(key.has_row for key in keys) else commands.tune_tables
    return f"It reads {', and then '.join(said)}.", command


def _table_text(key: TableKey) -> str:
    if key.table == tunableop.TABLE:
        return "TunableOp's table, if that is enabled"
    if key.has_row is None:
        return f"AITER's {key.table}.csv, which was not found for this GPU"
    return (
        f"AITER's {key.table}.csv, which has {f'a row for M={key.row_m}' if key.has_row else 'no row for it'}"
    )


def for_gaps(gaps: Gaps) -> Step:
    if gaps.are_around_replays:
        return "The host's work between graph replays holds the GPU up. Overlap it with them.", None
    return (
        "The GPU waits for the host. Replay the steps as graphs, with torch.cuda.graph or "
        "torch.compile(mode='reduce-overhead'). The profiler itself makes these gaps longer.",
        None,
    )
