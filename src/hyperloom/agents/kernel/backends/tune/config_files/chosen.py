"""A tuning as the table from which a launcher's caller chooses the config, as for fused MoE."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hyperloom.agents.kernel.backends.tune.config_files.reading import FOR_ONE_GPU_AND_LAYER
from hyperloom.agents.kernel.backends.tune.config_files.tables import ConfigEntry, ConfigTable, written
from hyperloom.agents.kernel.backends.tune.emit.forms import GuardedConfig
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import DeclinedError, Rewrite
from hyperloom.agents.kernel.backends.tune.space.kernel_source import KernelSource
from hyperloom.agents.kernel.backends.tune.space.knobs import (
    Knob,
    in_use,
    option_knobs,
    powers_of_two,
    values_reaching,
)
from hyperloom.agents.kernel.backends.tune.space.tiles import ORDER_NAME
from hyperloom.agents.kernel.backends.tune.space.usage import usage_of
from hyperloom.judge.domains.patterns import bucket
from hyperloom.judge.tables import layers_of, tokens_of
from hyperloom.patches.diff import make_diff, patch_root, read_text
from hyperloom.runtime.requests import MOST_TOKENS, Overlay, Picked
from hyperloom.runtime.wire import Case, Target

PickRows = Callable[[Case, Overlay], Sequence[Picked]]
PRODUCT_TILES, OTHER_TILES = (16, 32, 64, 128, 256, 512), powers_of_two(4096)
ORDERS = (1, 4, 16, 32, 64)


@dataclass(frozen=True)
class TableFile:
    path: Path
    shipped: tuple[Picked, ...]
    """What each token count gets today, from this file, from another or by default."""

    def row_of(self, case: Case) -> Picked:
        return next(row for row in self.shipped if row.low <= min(tokens_of(case), MOST_TOKENS) <= row.high)

    def span(self, case: Case) -> range:
        """The counts of its power of two that ship with its config. Its timing stands for those alone."""
        row, near = self.row_of(case), bucket(tokens_of(case))
        return range(max(row.low, near[0]), min(row.high, near[-1]) + 1)

    def text(self, entries: dict[range, ConfigEntry]) -> str:
        """Each row has a key at both its ends, so that the nearest key is never a neighbour's."""
        starts = {row.low for row in self.shipped} | {end for span in entries for end in (span[0], span.stop)}
        table: ConfigTable = {}
        last = None
        for start in sorted(starts):
            shipped = next(row.configs[0] for row in reversed(self.shipped) if row.low <= start)
            entry = next((entry for span, entry in entries.items() if start in span), shipped)
            if entry != last:
                table |= {str(start - 1): last} if last else {}
                table[str(start)] = last = entry
        return written(table, read_text(self.path) if self.path.exists() else "{}\n")


def files_of(cases: Sequence[Case], roots: Sequence[Path], pick: PickRows) -> dict[str, TableFile]:
    """By the case's name. Raises `DeclinedError` if a table cannot be delivered."""
    root, files = patch_root(Path(cases[0].callee.path), roots), dict[str, TableFile]()
    for layer in layers_of(cases):
        file = _file_of(layer.cases[0], root, pick)
        if any(other.path == file.path and other != file for other in files.values()):
            raise DeclinedError(f"layers with different defaults would share {file.path.name}")
        files |= {case.name: file for case in layer.cases}
    return files


def _file_of(case: Case, root: Path, pick: PickRows) -> TableFile:
    """The first that it looks for which takes effect, and can also leave everything as it is."""
    shipped = tuple(pick(case, {}))
    if not all(row.configs for row in shipped):
        raise DeclinedError("no config is chosen for some token counts")
    marked = shipped[0].configs[0] | {"marked": 1}
    for path in dict.fromkeys(Path(each.path) for each in case.lookups):
        if not path.is_relative_to(root) or path.is_symlink() or not FOR_ONE_GPU_AND_LAYER.search(str(path)):
            continue
        if pick(case, {str(path): json.dumps({"1": marked})})[0].configs[:1] == (marked,):
            file = TableFile(path, shipped)
            if tuple(pick(case, {str(path): file.text({})})) != shipped:
                raise DeclinedError(f"{path.name} would change the config of other token counts")
            return file
    raise DeclinedError(f"it reads no file under {root} that is named for this GPU and these widths")


@dataclass(frozen=True)
class InTable:
    path: Path
    knobs: list[Knob]
    files: dict[str, TableFile]

    @classmethod
    def of(
        cls, cases: Sequence[Case], files: dict[str, TableFile], source: KernelSource, target: Target
    ) -> "InTable":
        """Every tile that the table sets is free, since the chooser works out all that depends on it."""
        usage, knobs = usage_of(source.kernel, source.helpers), []
        entries = [files[case.name].row_of(case).configs[0] for case in cases]
        for name in entries[0]:
            values = {each.launch.constexprs.get(name) for each in cases}
            shipped = {each for each in values if type(each) is int and each > 0}
            if shipped != values or not all(name in each for each in entries):
                continue
            if name in usage.shaping:
                tiles = PRODUCT_TILES if usage.has_product else OTHER_TILES
                knobs.append(Knob(name, values_reaching(shipped, tiles), is_tile=True, load=1))
            elif ORDER_NAME.fullmatch(name):
                knobs.append(Knob(name, values_reaching(shipped, ORDERS), is_tile=True))
        options = [
            each for each in option_knobs(usage, target) if each.name not in cases[0].launch.parameters
        ]
        return cls(Path(cases[0].callee.path), knobs + options, files)

    def likeness(self, case: Case) -> str:
        file = self.files[case.name]
        return f"{file.path} {file.span(case)}"

    def rewrites(self, case: Case) -> list[Rewrite]:
        return []

    def write(self, choices: Sequence[GuardedConfig], root: Path, is_timed: bool) -> tuple[str, None]:
        entries: dict[Path, dict[range, ConfigEntry]] = {}
        for choice in choices:
            case = choice.cases[0]
            file = self.files[case.name]
            entry = file.row_of(case).configs[0] | in_use(choice.config, self.knobs, case.launch)
            entries.setdefault(file.path, {})[file.span(case)] = dict(sorted(entry.items()))
        files = {file.path: file for file in self.files.values()}
        diffs = (
            make_diff(root, path, read_text(path) if path.exists() else None, files[path].text(own))
            for path, own in entries.items()
        )
        return "".join(diffs), None
