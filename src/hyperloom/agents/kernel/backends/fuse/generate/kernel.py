"""The text of one kernel, and what its launch needs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.fuse.generate.evaluation import Evaluation, Stage
from hyperloom.agents.kernel.backends.fuse.generate.memory import Memory, is_aligned
from hyperloom.agents.kernel.backends.fuse.generate.program import PROGRAM_ID, Program
from hyperloom.agents.kernel.backends.fuse.generate.statements import INDENT, wrapped, write_statements
from hyperloom.agents.kernel.backends.fuse.generate.tiling import Tile, cut
from hyperloom.runtime.fusion.graph import ONE, Size

ROOMY_ROW = 8192
"""Up to this width, registers hold all of a row's loads at once."""


@dataclass(frozen=True)
class Kernel:
    name: str
    text: str
    tensors: tuple[int, ...]
    variables: tuple[str, ...]
    programs: str
    rows: tuple[Size, ...]
    warps: int


@dataclass(frozen=True)
class _Part:
    """The code of one stage."""

    stage: Stage
    program: Program
    body: list[str]
    programs: str

    def can_run_beside(self, earlier: "_Part") -> bool:
        graph = self.program.memory.graph
        reads_it = any(graph.home(root.node).node in self.program.loaded for root in earlier.stage.roots)
        return not reads_it and self.program.block.warps == earlier.program.block.warps


def write_kernels(stages: Sequence[Stage], tile: Tile, memory: Memory) -> list[Kernel]:
    """Stages that need nothing of each other, as queries and keys, share a launch. That saves host time."""
    launches: list[list[_Part]] = []
    for part in (_part(stage, tile, memory) for stage in stages):
        if launches and all(map(part.can_run_beside, launches[-1])):
            launches[-1].append(part)
        else:
            launches.append([part])
    return [
        _kernel(memory.kernel_name(parts[-1].stage.roots[-1].node, len(launches)), parts, memory)
        for parts in launches
    ]


def _part(stage: Stage, tile: Tile, memory: Memory) -> _Part:
    block, rows = cut(stage.outline, tile), stage.outline.rows
    program = Program(stage.outline, block, memory)
    stores = Evaluation(stage, program).stores()
    loads_first = block.steps > 1 or sum(stage.outline.counts) <= ROOMY_ROW
    body = write_statements(stores, _parameters(program), loads_first)
    return _Part(stage, program, body, _programs(program.run or rows, rows, block.rows, block.steps, memory))


def _parameters(program: Program) -> list[str]:
    variables = [name for each, name in program.memory.variables.items() if each in program.variables]
    return [name for _, name in sorted(program.pointers.items())] + variables


def _kernel(name: str, parts: Sequence[_Part], memory: Memory) -> Kernel:
    pointers = dict(sorted(each for part in parts for each in part.program.pointers.items()))
    rows = tuple(part.stage.outline.rows for part in parts)
    used = set[str]().union(
        *(part.program.variables for part in parts), *(each.variables for each in rows[:-1])
    )
    variables = [each for each in memory.variables if each in used]
    parameters = [*pointers.values(), *(memory.variables[each] for each in variables)]
    changing = [f'"{memory.variables[each]}"' for each in variables if not _is_aligned(each, memory)]
    decorator = wrapped("@triton.jit(do_not_specialize=[", changing, "])") if changing else "@triton.jit"
    helpers, body = _in_turn(parts, memory) if len(parts) > 1 else ([], parts[0].body)
    text = "\n\n\n".join([*helpers, "\n".join([decorator, wrapped(f"def {name}(", parameters, "):"), *body])])
    counts = Counter(part.programs for part in parts)
    programs = " + ".join(each if times == 1 else f"{each} * {times}" for each, times in counts.items())
    return Kernel(name, text, tuple(pointers), tuple(variables), programs, rows, parts[0].program.block.warps)


def _in_turn(parts: Sequence[_Part], memory: Memory) -> tuple[list[str], list[str]]:
    """A function for each part, and the lines that give each its share of the programs."""
    helpers, lines = [], [f"{INDENT}program = {PROGRAM_ID}"]
    ends = [memory.claim(f"end_{number}") for number in range(1, len(parts))]
    for place, end in enumerate(ends):
        lines.append(f"{INDENT}{end} = {' + '.join([*ends[:place][-1:], parts[place].programs])}")
    for place, part in enumerate(parts):
        name, parameters = memory.function_name(part.stage.roots[-1].node), _parameters(part.program)
        head = wrapped(f"def {name}(", ["program", *parameters], "):")
        helpers.append("\n".join(["@triton.jit", head, *part.body]).replace(PROGRAM_ID, "program"))
        test = "else" if part is parts[-1] else f"{'elif' if place else 'if'} program < {ends[place]}"
        own = " - ".join(["program", *ends[:place][-1:]])
        lines += [f"{INDENT}{test}:", wrapped(f"{2 * INDENT}{name}(", [own, *parameters], ")")]
    return helpers, lines


def _is_aligned(variable: str, memory: Memory) -> bool:
    """Then Triton may specialise on it, and still never recompiles."""
    if variable not in memory.strides:
        return False
    number, axis = memory.strides[variable]
    return is_aligned(memory.graph.nodes[number].strides[axis])


def _programs(run: Size, rows: Size, height: int, steps: int, memory: Memory) -> str:
    rest = (rows.over(run) or ONE) * Size(steps)
    if not run.variables:
        return memory.spell(rest * Size(-(-run.factor // height)))
    if whole := run.over(Size(height)):
        return memory.spell(whole * rest)
    blocks = f"({memory.spell(run)} + {height - 1}) // {height}"
    return blocks if rest == ONE else f"{blocks} * {memory.spell(rest)}"
