"""A folder with each tuner's input, and a script that runs them."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Sequence

from hyperloom.agents.kernel.plan.tables import aiter, tunableop
from hyperloom.records.plan import Gemm, Moe, Opportunity, TableKey

SCRIPT = "tune.sh"
_SMALLEST_STEP = 16
_START = """\
#!/bin/sh
# Run this on the GPU that serves the model, with its Python on the PATH. It writes tuned tables here,
# and in `env` the variables that make a program read them. The tuners' own checks are loose, so check the
# model's accuracy afterwards.
set -eu
cd "$(dirname "$0")"
: > env
"""
_AITER = """
aiter() {
    python -c "
import aiter.jit.core as core
print(getattr(core, '$1', None) or core.AITER_CONFIGS.$1)" | tail -n 1
}
"""
_AITER_TABLE = """
tuner=$(aiter AITER_META_DIR)/{tuner}
if [ -f "$tuner" ]; then
    # The variable replaces AITER's own tables, so the tuner adds to a copy of them.
    [ -f {name}.csv ] || cp "$(aiter {variable}_FILE)" {name}.csv
    python "$tuner" {options} "$PWD/{untuned}.csv" {writes} "$PWD/{name}.csv"
    echo "{variable}=$PWD/{name}.csv" >> env
else
    echo "Skipped {name}.csv: this AITER has no $tuner. A checkout of AITER has its tuners." >&2
fi
"""
_REBUILD = """
echo "Start the program once with AITER_REBUILD=1: CK's kernels are built from these tables."
"""
_TUNABLEOP = """
# TunableOp reads one file for each GPU.
PYTORCH_TUNABLEOP_ENABLED=1 PYTORCH_TUNABLEOP_TUNING=1 PYTORCH_TUNABLEOP_FILENAME=tunableop_results.csv \\
    PYTORCH_TUNABLEOP_ROTATING_BUFFER_SIZE=512 \\
    python -c 'import torch; torch.cuda.tunable.tune_gemm_in_file("tunableop_untuned.csv")'
for gpu in $(python -c 'import torch; print(*range(1, torch.cuda.device_count()))'); do
    cp tunableop_results0.csv "tunableop_results$gpu.csv"
done
printf 'PYTORCH_TUNABLEOP_%s\\n' ENABLED=1 TUNING=0 "FILENAME=$PWD/tunableop_results.csv" >> env
"""


def tuner_inputs(opportunities: Sequence[Opportunity], installed: aiter.Aiter) -> dict[str, str]:
    """Each file's text, by name. There is none unless some shape lacks a row."""
    by_table: defaultdict[str, list[TableKey]] = defaultdict(list)
    for opportunity in opportunities:
        for key in opportunity.tables if isinstance(opportunity, Gemm | Moe) else ():
            if not key.has_row:
                by_table[key.table].append(key)
    files, steps = {}, []
    tables = [table for table in aiter.TABLES if table.name in by_table]
    for table in tables:
        rows = [_padded(table, entry.key) for entry in by_table[table.name]]
        columns = [name for name in installed.columns(table) or () if name in rows[0]] or list(rows[0])
        files[f"{table.untuned}.csv"] = _csv([columns, *([row[name] for name in columns] for row in rows)])
        reads, writes = ("--input_file", "--tuned_file") if table is aiter.BF16 else ("-i", "-o")
        names = {"name": table.name, "untuned": table.untuned, "variable": table.variable}
        tuner, *options = _tuner(table, installed)
        steps.append(
            _AITER_TABLE.format(**names, tuner=tuner, options=" ".join([*options, reads]), writes=writes)
        )
    if keys := by_table.get(tunableop.TABLE):
        files["tunableop_untuned.csv"] = _csv(list(entry.key.values()) for entry in keys)
        steps.append(_TUNABLEOP)
    if any(table is not aiter.BF16 for table in tables):
        steps.append(_REBUILD)
    return {SCRIPT: "".join([_START, _AITER if tables else "", *steps]), **files} if files else {}


def _padded(table: aiter.Table, key: dict[str, str]) -> dict[str, str]:
    """A row for the padded M also serves the sizes near it. A few rows would be timed as many more."""
    if table is aiter.MOE or int(key["M"]) < _SMALLEST_STEP:
        return key
    return key | {"M": str(aiter.padded_sizes(table, key)[1])}


def _tuner(table: aiter.Table, installed: aiter.Aiter) -> list[str]:
    """The earlier releases' where this one has it."""
    arch = installed.target.arch if installed.target else ""
    tuners = [tuner.format(arch=arch).split() for tuner in table.tuners]
    homes = [installed.package.parent / "aiter_meta", installed.package.parent] if installed.package else []
    present = [words for words in tuners if any((home / words[0]).is_file() for home in homes)]
    if len(present) == 2 and table is not aiter.BF16:
        return present[1]
    return (present or tuners)[0]


def _csv(rows: Iterable[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(dict.fromkeys(map(tuple, rows)))
    return text.getvalue()
