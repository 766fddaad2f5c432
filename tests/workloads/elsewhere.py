import triton
import triton.language as tl


@triton.jit
def own_row():
    return tl.program_id(0)


@triton.jit
def square_kernel(x_ptr, out_ptr, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + columns
    x = tl.load(x_ptr + at, columns < width)
    tl.store(out_ptr + at, x * x, mask=columns < width)
