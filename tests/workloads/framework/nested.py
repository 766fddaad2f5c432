from pathlib import Path

from .files import load

FOLDER = Path(__file__).parent / "configs/gfx950/triton/gemm/nested"
STANDARD_M_BOUNDS = (1, 8, 16, 32, 64, 128)


def by_standard_bound(name, M, N):
    default = load(f"{FOLDER}/DEFAULT.json")
    table = load(f"{FOLDER}/{name}-N={N}.json") or default
    keys = [f"M_LEQ_{n}" for n in STANDARD_M_BOUNDS if n >= M]
    keys += [f"M_GEQ_{n}" for n in reversed(STANDARD_M_BOUNDS) if n <= M]
    return next(table[key] for key in [*keys, "any"] if key in table)
