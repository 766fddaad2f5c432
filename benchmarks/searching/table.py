"""The speed-up of every config in a space, as the judge ranks it."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

from pydantic import BaseModel

from hyperloom.agents.kernel.backends.tune.emit.forms import GuardedConfig, form_for
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import DeclinedError
from hyperloom.agents.kernel.backends.tune.search.moves import moved
from hyperloom.agents.kernel.backends.tune.space.kernel_source import KernelSource
from hyperloom.agents.kernel.backends.tune.space.knobs import Knob, shipped_config
from hyperloom.judge.session import Session
from hyperloom.patches.diff import patch_root
from hyperloom.records.judging import Variant
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder

BATCH, BATCHES_AT_ONCE = 6, 6
FIELDS = ("name", "is_tile", "first", "family", "requires", "load", "least_gain")


class Row(BaseModel):
    values: tuple[int, ...]
    outcome: str
    speedup: float | None


class Table(BaseModel):
    gpu: str
    copy_share: float
    described: list[dict]
    shipped: tuple[int, ...]
    rows: list[Row] = []

    @property
    def knobs(self):
        return [
            Knob(
                **fields
                | {"values": tuple(fields["values"]), "requires": tuple(map(tuple, fields["requires"]))}
            )
            for fields in self.described
        ]

    @property
    def best(self):
        return max(row.speedup or 0 for row in self.rows)


def record(folder, kernel, wanted, path):
    run = RunFolder(folder)
    target = run.load().conditions.target
    with Session.open(run, kernel, Settings()) as judge:
        base = judge.baseline.cases[0]
        case = base.case
        form = form_for([case], KernelSource.of(case.launch), target, judge.settings_of)
        every = [*form.knobs, *(rewrite.knob for rewrite in form.rewrites(case))]
        shipped = dict(shipped_config(every, case.launch, target))
        if unknown := wanted.keys() - shipped.keys():
            sys.exit(f"{kernel} has no knob {min(unknown)}; choose from {', '.join(shipped)}")
        table = Table(
            gpu=target.name,
            copy_share=base.copy_us / base.time_us,
            described=[
                {field: getattr(knob, field) for field in FIELDS}
                | {"values": sorted({*wanted[knob.name], shipped[knob.name]})}
                for knob in every
                if knob.name in wanted
            ],
            shipped=[value for name, value in shipped.items() if name in wanted],
        )
        root = patch_root(form.path, ())

        def rank(configs):
            variants = {}
            for config in configs:
                try:
                    diff, guard = form.write(
                        [GuardedConfig(tuple((shipped | dict(config)).items()), (case,))], root, True
                    )
                except DeclinedError:
                    continue
                variants[config] = Variant(
                    backend="tune", summary=str(config), diff=diff, root=root, guard=guard, is_mechanical=True
                )
            attempts = zip(variants, judge.rank(list(variants.values()), [base]), strict=True)
            return [
                Row(values=dict(config).values(), outcome=found.outcome, speedup=found.speedup)
                for config, found in attempts
            ]

        configs = space_of(table.knobs)
        with ThreadPoolExecutor(BATCHES_AT_ONCE) as pool:
            for rows in pool.map(rank, (configs[at : at + BATCH] for at in range(0, len(configs), BATCH))):
                table.rows += rows
                path.write_text(table.model_dump_json())


def space_of(knobs):
    """Without the configs in which a rewrite meets its rival, or lacks what it requires."""
    configs = itertools.product(*([(knob.name, value) for value in knob.values] for knob in knobs))
    return [
        config
        for config in configs
        if all(moved(config, (at, value), knobs) == config for at, (_, value) in enumerate(config))
    ]
