import triton
import triton.language as tl

TILE = 32


@triton.jit
def body(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets, offsets < size) + 1, offsets < size)


@triton.jit
def constant_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets, offsets < size) + 1, offsets < size)


def by_module_constant(x):
    out, size = x.new_empty(x.shape), x.numel()
    # The grid: größe / TILE.
    programs = (size + TILE - 1) // TILE
    constant_kernel[(programs,)](x, out, size, TILE)
    return out


@triton.autotune([triton.Config({"BLOCK": 32}, num_warps=2), triton.Config({"BLOCK": 256})], key=["size"])
@triton.heuristics({"EVEN": lambda args: args["size"] % args["BLOCK"] == 0})
@triton.jit
def autotuned_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if EVEN:
        tl.store(out_ptr + offsets, tl.load(x_ptr + offsets) + 1)
    else:
        tl.store(out_ptr + offsets, tl.load(x_ptr + offsets, offsets < size) + 1, offsets < size)


def by_autotune(x):
    out = x.new_empty(x.shape)
    autotuned_kernel[lambda meta: (triton.cdiv(meta["size"], meta["BLOCK"]),)](x, out, x.numel())
    return out


@triton.heuristics({"BLOCK": lambda args: 32, "num_warps": lambda args: 2})
@triton.jit
def heuristic_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    body(x_ptr, out_ptr, size, BLOCK)


def by_heuristics(x):
    out = x.new_empty(x.shape)

    def grid(meta):
        return (triton.cdiv(x.numel(), meta["BLOCK"]),)

    if x.numel():
        heuristic_kernel[grid](
            x,
            out,
            x.numel(),  # (elements, not rows)
        )
    return out


@triton.jit
def splat_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    body(x_ptr, out_ptr, size, BLOCK)


def by_splat(x):
    out, size = x.new_empty(x.shape), x.numel()
    config = {"BLOCK": 32, "num_warps": 2}
    splat_kernel[(triton.cdiv(size, config["BLOCK"]),)](x, out, size, **config)
    return out


@triton.jit
def callers_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    body(x_ptr, out_ptr, size, BLOCK)


def by_caller(x, block):
    out, num_warps = x.new_empty(x.shape), 2
    callers_kernel[(triton.cdiv(x.numel(), block),)](x, out, x.numel(), BLOCK=block, num_warps=num_warps)
    return out, num_warps


@triton.jit
def partial_sums_kernel(x_ptr, sums_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(sums_ptr + tl.program_id(0), tl.sum(tl.load(x_ptr + offsets, offsets < size, 0.0)))


def by_buffer(x):
    size, BLOCK = x.numel(), 32
    sums = x.new_empty(triton.cdiv(size, BLOCK))
    partial_sums_kernel[(triton.cdiv(size, BLOCK),)](x, sums, size, BLOCK=BLOCK)
    return sums.sum()


@triton.jit
def unmasked_kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets) + 1)


def without_mask(x):
    out = x.new_empty(x.shape)
    unmasked_kernel[(x.numel() // 32,)](x, out, BLOCK=32)
    return out
