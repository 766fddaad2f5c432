"""A launched kernel's code, read from its files."""

from dataclasses import dataclass
from pathlib import Path

from hyperloom.parsing.python import Function, function_at, parse
from hyperloom.patches.diff import read_text
from hyperloom.runtime.wire import Definition, Launch


@dataclass(frozen=True)
class KernelSource:
    path: Path
    text: str
    kernel: Function
    helpers: tuple[Function, ...]
    is_whole: bool
    """Whether all its device functions could be read."""

    @classmethod
    def of(cls, launch: Launch) -> "KernelSource":
        path = Path(launch.kernel.path)
        text = read_text(path)
        kernel = function_at(parse(text), launch.kernel.function, launch.kernel.line)
        if kernel is None:
            raise SyntaxError(f"{path} does not define {launch.kernel.function}")
        helpers = list(map(_helper, launch.helpers))
        return cls(path, text, kernel, tuple(filter(None, helpers)), all(helpers))


def _helper(defined: Definition) -> Function | None:
    try:
        return function_at(parse(read_text(Path(defined.path))), defined.function, defined.line)
    except (OSError, UnicodeDecodeError, SyntaxError):
        return None
