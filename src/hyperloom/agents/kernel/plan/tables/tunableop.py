"""TunableOp's key for a call of ATen's."""

from hyperloom.agents.kernel.plan.gemms import Product
from hyperloom.records.plan import TableKey

TABLE = "TunableOp"
_TYPES = {
    "bf16": "BFloat16",
    "fp16": "Half",
    "fp32": "float",
    "fp64": "double",
    **{f"float8_{name}": f"Float8_{name}" for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
}


def keys_of(product: Product, fp8: str) -> list[TableKey]:
    """`fp8` is the GPU's own 8-bit type."""
    (m, n, k, _, dtype), form = product.shape, product.form
    names = [fp8 if name == "fp8" else name for name in (dtype, form.w_dtype, form.out_dtype)]
    if not form.operator.startswith("aten::") or not all(name in _TYPES for name in names):
        return []
    # A report has no strides, so a plain product gets those of a linear layer and of both its gradients.
    layouts = [(form.x_strides[-2:] or (k, 1), form.w_strides[-2:] or (k, 1))]
    if not form.x_strides and not form.has_bias and form.operator != "aten::_scaled_mm":
        layouts += [((k, 1), (1, n)), ((1, m), (1, n))]
    return [_key(product, [_TYPES[name or ""] for name in names], *strides) for strides in layouts]


def _key(
    product: Product, types: list[str], x_strides: tuple[int, ...], w_strides: tuple[int, ...]
) -> TableKey:
    """BLAS is column-major, so the weight is its first operand."""
    (m, n, k, batch, _), form, (x, w, out) = product.shape, product.form, types
    w_order, w_leading = _layout(k, n, w_strides[::-1])
    x_order, x_leading = _layout(m, k, x_strides)
    layout, sizes, leading = w_order + x_order, f"{n}_{m}_{k}", f"ld_{w_leading}_{x_leading}_{n}"
    if form.operator == "aten::_scaled_mm":
        is_rowwise = any(size > 1 for scale in form.scales for size in scale)
        operator = f"ScaledGemmTunableOp_{w}_{x}_{out}"
        leading += f"_rw_{is_rowwise:d}_bias_{out if form.has_bias else None}"
    elif batch > 1 or form.operator.endswith("bmm"):
        operator, sizes = f"GemmStridedBatchedTunableOp_{x}", f"{sizes}_B_{batch}"
    else:
        operator = f"GemmAndBiasTunableOp_{x}" if form.has_bias and min(n, k) > 1 else f"GemmTunableOp_{x}"
    key = {"operator": f"{operator}_{layout.upper()}", "parameters": f"{layout}_{sizes}_{leading}"}
    return TableKey(table=TABLE, key=key)


def _layout(rows: int, columns: int, strides: tuple[int, ...]) -> tuple[str, int]:
    """Whether BLAS sees the matrix transposed, and its leading dimension. Torch copies any other layout."""
    down, across = strides if len(strides) == 2 else (columns, 1)
    is_contiguous = (rows == 1 or down == columns) and (columns == 1 or across == 1)
    if not is_contiguous and down == 1 and across >= rows:
        return "t", across
    return "n", down if across == 1 and down >= columns else columns
