"""AITER's tables: which one a call reads, under what key, and whether the installed one has a row."""

import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from hyperloom.agents.kernel.intake.files import read_text
from hyperloom.agents.kernel.plan.floors import bits_of
from hyperloom.agents.kernel.plan.gemms import Product
from hyperloom.agents.kernel.sources.frameworks import installed_roots
from hyperloom.errors import InputError
from hyperloom.parsing.dtypes import float_argument
from hyperloom.records.plan import TableKey
from hyperloom.records.triage import OperatorCall, Usage
from hyperloom.runtime.wire import Target

MOE_OPERATOR = "aiter::fused_moe_"
_ACTIVATIONS = {"0": "Silu", "1": "Gelu", "2": "Swiglu"}
_QUANTISATIONS = {
    "0": "No",
    "1": "per_Tensor",
    "2": "per_Token",
    "3": "per_1x32",
    "4": "per_1x128",
    "5": "per_1x128",
}
_TORCH_NAMES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
_MOE_TIERS = (32768, 131072)


@dataclass(frozen=True)
class Table:
    name: str
    """Its file's, without `.csv`."""
    variable: str
    operator: str
    tuners: tuple[str, ...]
    """A script with its options. Later releases' come first."""

    @property
    def sizes(self) -> tuple[str, str]:
        """The column that is padded, and that of the width."""
        return ("token", "model_dim") if self is MOE else ("M", "N")

    @property
    def untuned(self) -> str:
        return self.name.replace("tuned", "untuned")


_CK = "csrc/ck_gemm_{0}/gemm_{0}_tune.py".format
BF16 = Table(
    "bf16_tuned_gemm",
    "AITER_CONFIG_GEMM_BF16",
    r"aiter::(gemm_a16w16\w*|hipb_mm)",
    ("csrc/gemm_a16w16/gemm_tuner.py --with-hipblaslt", "gradlib/gradlib/gemm_tuner.py"),
)
MOE = Table(
    "tuned_fmoe",
    "AITER_CONFIG_FMOE",
    MOE_OPERATOR,
    ("csrc/ck_gemm_moe_2stages_codegen/gemm_moe_tune.py", "hsa/{arch}/fmoe_2stages/tune.py"),
)
TABLES = (
    Table(
        "a8w8_blockscale_bpreshuffle_tuned_gemm",
        "AITER_CONFIG_GEMM_A8W8_BLOCKSCALE_BPRESHUFFLE",
        r"aiter::gemm_a8w8_blockscale_bpreshuffle\w*",
        (f"{_CK('a8w8_blockscale')} --preshuffle", _CK("a8w8_blockscale_bpreshuffle")),
    ),
    Table(
        "a8w8_blockscale_tuned_gemm",
        "AITER_CONFIG_GEMM_A8W8_BLOCKSCALE",
        r"aiter::gemm_a8w8_blockscale\w*",
        (_CK("a8w8_blockscale"),),
    ),
    Table(
        "a8w8_bpreshuffle_tuned_gemm",
        "AITER_CONFIG_GEMM_A8W8_BPRESHUFFLE",
        r"aiter::gemm_a8w8_bpreshuffle\w*",
        (_CK("a8w8_bpreshuffle"),),
    ),
    Table("a8w8_tuned_gemm", "AITER_CONFIG_GEMM_A8W8", r"aiter::gemm_a8w8(_ck)?", (_CK("a8w8"),)),
    Table(
        "a4w4_blockscale_tuned_gemm",
        "AITER_CONFIG_GEMM_A4W4",
        r"aiter::gemm_a4w4\w*",
        (_CK("a4w4_blockscale"),),
    ),
    BF16,
    MOE,
)


def padded_sizes(table: Table, key: dict[str, str]) -> tuple[int, ...]:
    """The values of M that AITER tries, in its order."""
    if table is MOE:
        tokens = int(key["token"])
        return tuple(tier for tier in _MOE_TIERS[::-1] if tier <= tokens) or (tokens,)
    m, n = int(key["M"]), int(key["N"])
    step = 16 if m <= 256 else 32 if m <= 1024 else 64 if m <= 4096 else 128
    return m, -(-m // step) * step, 8192 if m > 8192 and n > 4096 else _power_of_two(m)


class Aiter:
    """The copy under the source roots, or else the installed one. It is never imported."""

    def __init__(self, roots: Sequence[Path], target: Target | None) -> None:
        self._roots, self.target = [root.expanduser().resolve() for root in roots], target
        self._rows = cache(self._read_rows)
        self.warnings: list[str] = []

    @cached_property
    def package(self) -> Path | None:
        roots = [*self._roots, *installed_roots(self._roots)]
        folders = (folder for root in roots for folder in (root / "aiter", root))
        return next((folder for folder in folders if (folder / f"configs/{BF16.name}.csv").is_file()), None)

    @property
    def fp8(self) -> str:
        """What a report's `fp8` is on this GPU."""
        return "float8_e4m3fnuz" if self.target and self.target.arch == "gfx942" else "float8_e4m3fn"

    def gemm_key(self, usage: Usage, product: Product) -> TableKey | None:
        names = [call.name for call in usage.operators]
        table = next(
            (row for name in names[::-1] for row in TABLES if re.fullmatch(row.operator, name)), None
        )
        is_through_tgemm = any(frame.path.endswith("aiter/tuned_gemm.py") for frame in usage.frames)
        if not is_through_tgemm and (not table or names[-1] == "aiter::hipb_mm"):
            return None
        (m, n, k, _, dtype), form, table = product.shape, product.form, table or BF16
        key = {"M": str(m), "N": str(n), "K": str(k)}
        if table is BF16:
            key |= {
                "bias": str(form.has_bias),
                "dtype": self._spelled(dtype),
                "outdtype": self._spelled(form.out_dtype),
                "scaleAB": str(bool(form.scales)),
                "bpreshuffle": str(
                    "bpreshuffle" in usage.kernel.lower() or "bshuffle" in usage.kernel.lower()
                ),
            }
        elif "blockscale" not in table.name:
            key["q_dtype_w"] = self._spelled(form.w_dtype)
        return self._looked_up(table, key)

    def moe_key(self, call: OperatorCall) -> TableKey | None:
        """None where the arguments do not settle it: the environment chooses some activations' dtype."""
        x, w1, w2, ids = (call.at(position) for position in (0, 1, 2, 4))
        activation, quantisation = _ACTIVATIONS.get(call.at(6).value), _QUANTISATIONS.get(call.at(7).value)
        if [len(tensor.shape) for tensor in (w1, w2, ids)] != [3, 3, 2] or not (
            activation and quantisation and w1.shape[2]
        ):
            return None
        is_interleaved = any(argument.value == "interleave" for argument in call.arguments)
        is_mxfp4 = quantisation == "per_1x32" and bits_of(w1.dtype) == 4
        if w1.dtype == "uint32" or (
            is_mxfp4 and (activation == "Swiglu" or is_interleaved or w1.dtype == "int4")
        ):
            return None
        (tokens, chosen), (experts, width, inner) = ids.shape, w2.shape
        inner *= width // w1.shape[2]  # Two values to a byte, where they are packed.
        key = {
            "token": max((tier for tier in _MOE_TIERS if tier <= tokens), default=_power_of_two(tokens)),
            "model_dim": width,
            "inter_dim": inner,
            "expert": experts,
            "topk": chosen
            - bool(call.at(5).shape),  # With experts spread over GPUs, one slot is always masked.
            "act_type": f"ActivationType.{activation}",
            "dtype": self._spelled(float_argument(call.at(16).value) or x.dtype),
            "q_dtype_a": self._spelled(w1.dtype),
            "q_dtype_w": self._spelled(w1.dtype),
            "q_type": f"QuantType.{quantisation}",
            "use_g1u1": int(inner != w1.shape[1]),
            "doweight_stage1": int(call.at(8).value == "True"),
        }
        return self._looked_up(MOE, {name: str(value) for name, value in key.items()})

    def columns(self, table: Table) -> list[str] | None:
        """Those that this release's tuner takes."""
        file = self.package / f"configs/{table.untuned}.csv" if self.package else None
        return (
            [name.strip() for name in read_text(file).partition("\n")[0].split(",")]
            if file and file.is_file()
            else None
        )

    def _spelled(self, dtype: str | None) -> str:
        return f"torch.{self.fp8 if dtype == 'fp8' else _TORCH_NAMES.get(dtype or '', dtype)}"

    def _looked_up(self, table: Table, key: dict[str, str]) -> TableKey:
        if not self.target or (rows := self._rows(table)) is None:
            return TableKey(table=table.name, key=key)
        size, other = table.sizes
        wanted = key | {"gfx": self.target.arch, "cu_num": str(self.target.compute_units)}
        # Earlier releases lack some columns, and a MoE row serves any activation.
        compared = [name for name in wanted if name not in (size, "act_type")]
        sizes = {
            row[size]
            for row in rows.get(key[other], ())
            if all(row.get(name) in (None, "", wanted[name]) for name in compared)
        }
        found = next((padded for padded in padded_sizes(table, key) if str(padded) in sizes), None)
        return TableKey(table=table.name, key=key, has_row=found is not None, row_m=found)

    def _read_rows(self, table: Table) -> dict[str, list[dict[str, str]]] | None:
        """By N, or by a MoE's width."""
        size, other = table.sizes
        files = list(self._files(table))
        rows: dict[str, list[dict[str, str]]] = {}
        try:
            for file in files:
                for cells in csv.DictReader(io.StringIO(read_text(file)), skipinitialspace=True):
                    row = {name.strip(): (cell or "").strip() for name, cell in cells.items() if name}
                    if size in row and row.get("_tag") != "flydsl_fallback":
                        rows.setdefault(row.get(other, ""), []).append(row)
        except (InputError, csv.Error) as error:
            self.warnings.append(f"AITER's {table.name} cannot be read: {error}.")
            return None
        return rows if files else None

    def _files(self, table: Table) -> Iterator[Path]:
        if listed := os.environ.get(table.variable):
            yield from map(Path, listed.split(os.pathsep))
        elif self.package:
            yield from self.package.glob(f"configs/{table.name}.csv")
            others = self.package.glob(f"configs/model_configs/*{table.name}*.csv")
            yield from (file for file in others if "untuned" not in file.name)


def _power_of_two(size: int) -> int:
    return 1 << max(0, size - 1).bit_length()
