"""The text of one kernel, and what its launch needs."""

from dataclasses import dataclass

from hyperloom.agents.kernel.backends.fuse.generate.evaluation import Evaluation, Stage
from hyperloom.agents.kernel.backends.fuse.generate.memory import Memory, is_aligned
from hyperloom.agents.kernel.backends.fuse.generate.program import Program
from hyperloom.agents.kernel.backends.fuse.generate.statements import wrapped, write_statements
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
    rows: Size
    warps: int


def write_kernel(name: str, stage: Stage, tile: Tile, memory: Memory) -> Kernel:
    block = cut(stage.outline, tile)
    program = Program(stage.outline, block, memory)
    stores = Evaluation(stage, program).stores()
    tensors = sorted(program.pointers)
    variables = [each for each in memory.variables if each in program.variables]
    parameters = [program.pointers[each] for each in tensors] + [memory.variables[each] for each in variables]
    body = write_statements(stores, parameters, block.steps > 1 or sum(stage.outline.counts) <= ROOMY_ROW)
    changing = [f'"{memory.variables[each]}"' for each in variables if not _is_aligned(each, memory)]
    decorator = wrapped("@triton.jit(do_not_specialize=[", changing, "])") if changing else "@triton.jit"
    text = "\n".join([decorator, wrapped(f"def {name}(", parameters, "):"), *body])
    rows = stage.outline.rows
    programs = _programs(program.run or rows, rows, block.rows, block.steps, memory)
    return Kernel(name, text, tuple(tensors), tuple(variables), programs, rows, block.warps)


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
