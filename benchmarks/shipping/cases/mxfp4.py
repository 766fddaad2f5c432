"""`triton_kernels` on MXFP4: the two GEMMs of gpt-oss's experts as vLLM calls them, and quantising."""

from functools import partial

import torch
from shipping.case import TRITON_KERNELS, Case, Space
from shipping.data import MX_GROUP, choose_experts, integers, mx_scales, normal, random_bytes, uniform
from shipping.sizes import Count
from triton import cdiv

MATMUL, ROUTING = TRITON_KERNELS / "matmul_ogs.py", TRITON_KERNELS / "routing.py"
TENSOR, LAYOUT = TRITON_KERNELS / "tensor.py", TRITON_KERNELS / "tensor_details/layout.py"
SWIGLU_ALPHA, SWIGLU_LIMIT = 1.702, 7.0


def mxfp4_bytes(elements):
    return elements // 2 + elements // MX_GROUP


def expert_arguments(is_down, tokens, top_k, experts, n, k):
    chosen = choose_experts(tokens, experts, top_k).flatten()
    return {
        "x": normal(tokens * top_k if is_down else tokens, k),
        "w": random_bytes(experts, n, k // 2).mT,
        "scales": mx_scales(experts, n, k).mT,
        "bias": normal(experts, n, dtype=torch.float32),
        "counts": integers(chosen.bincount(minlength=experts)),
        "order": integers(chosen.argsort(stable=True)),
        "gates": uniform(0, 1, tokens * top_k).bfloat16(),
        "top_k": top_k,
        "is_down": is_down,
    }


def wrap_experts(load, plain):
    def swizzled(tensor, dtype, choose_layout):
        layout, options = load(LAYOUT, choose_layout)(mx_axis=1)
        return load(TENSOR, "convert_layout")(
            load(TENSOR, "wrap_torch_tensor")(tensor, dtype), layout, **options
        )

    counts, order, places = plain["counts"], plain["order"], plain["order"].argsort().int()
    blocks = load(ROUTING, "compute_expt_data_torch")(counts, len(counts), len(order))
    scales = swizzled(plain["scales"], None, "make_default_matmul_mxfp4_w_scale_layout")
    arguments = {
        "x": plain["x"],
        "w": swizzled(plain["w"], load(TENSOR, "FP4"), "make_default_matmul_mxfp4_w_layout"),
        "bias": plain["bias"],
        "routing_data": load(ROUTING, "RoutingData")(
            plain["gates"], counts, len(counts), plain["top_k"], blocks
        ),
        "precision_config": load(MATMUL, "PrecisionConfig")(weight_scale=scales),
    }
    if plain["is_down"]:
        return arguments | {
            "scatter_indx": load(ROUTING, "ScatterIndx")(places, order),
            "gammas": plain["gates"],
        }
    swiglu = load(MATMUL, "FnSpecs")(
        "swiglu", load(TRITON_KERNELS / "swiglu.py", "swiglu_fn"), ("alpha", "limit")
    )
    return arguments | {
        "gather_indx": load(ROUTING, "GatherIndx")(order, places),
        "fused_activation": load(MATMUL, "FusedActivation")(swiglu, (SWIGLU_ALPHA, SWIGLU_LIMIT), 2),
    }


def matmul_ogs(name, is_down, tokens, top_k, experts, n, k):
    rows = tokens * top_k
    activations = rows * k + tokens * n if is_down else tokens * k + rows * n // 2
    return Case(
        name=name,
        file=MATMUL,
        launcher="matmul_ogs",
        kernel="_matmul_ogs",
        full=partial(expert_arguments, is_down, tokens, top_k, experts, n, k),
        small=partial(expert_arguments, is_down, 13, 2, 4, 256, 256),
        varies=Count("tokens"),
        width="n",
        wrap=wrap_experts,
        least_bytes=mxfp4_bytes(experts * n * k) + 4 * experts * n + 2 * activations,
        flops=2 * rows * n * k,
        # The routing is laid out for the row tile, and the scales for the warps and the column tile.
        space=Space(
            {
                "BLOCK_K": (64, 128, 256),
                "EVEN_K": (False, True),
                "GROUP_M": (1, 8),
                "num_stages": (2, 3, 4, 5),
            },
            is_sensible=lambda config: config["EVEN_K"] == (k % config["BLOCK_K"] == 0),
        ),
    )


def downcast_arguments(rows, columns):
    return {"src_tensor": normal(rows, columns), "out_quant_type": torch.uint8, "axis": -1}


def mxfp4_quant(rows, columns):
    return Case(
        name="mxfp4_quant",
        file=TRITON_KERNELS / "numerics_details/mxfp.py",
        launcher="downcast_to_mxfp",
        kernel="_downcast_to_mxfp",
        full=partial(downcast_arguments, rows, columns),
        small=partial(downcast_arguments, 70, 128),
        varies=Count("rows"),
        width="columns",
        least_bytes=2 * rows * columns + mxfp4_bytes(rows * columns),
        flops=3 * rows * columns,
        space=Space(
            {
                "BLOCK_SIZE_OUT_DIM": (8, 16, 32, 64, 128),
                "BLOCK_SIZE_QUANT_DIM": (32, 64, 128, 256),
                "num_warps": (2, 4, 8),
            },
            grid=lambda meta: (
                cdiv(rows, meta["BLOCK_SIZE_OUT_DIM"]),
                cdiv(columns, meta["BLOCK_SIZE_QUANT_DIM"]),
            ),
        ),
    )


# gpt-oss-20b. A batch of 64 reaches every expert.
CASES = [
    matmul_ogs("matmul_ogs_up", False, tokens=64, top_k=4, experts=32, n=5760, k=2880),
    matmul_ogs("matmul_ogs_down", True, tokens=64, top_k=4, experts=32, n=2880, k=2880),
    mxfp4_quant(rows=16384, columns=2880),
]
