"""Known frameworks: where they are installed, and which of them a path or an operator belongs to."""

import re
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

ENGINES = frozenset({"sglang", "vllm", "xfuser", "atom"})
"""These call kernel libraries. Nothing calls them, and one library does not call another."""
_LIBRARIES = ("aiter", "triton_kernels", "liger_kernel", "flashinfer", "flash_attn", "fla", "deep_gemm")
_FRAMEWORK_OF_FOLDER = {
    **{name: name for name in (*sorted(ENGINES), *_LIBRARIES)},
    "aiter_meta": "aiter",
    "sgl_kernel": "sglang",
    "sgl-kernel": "sglang",
}
# Operator namespaces that compiled extensions register. A Python operator such as vllm::* can run anything.
_FRAMEWORK_OF_OPERATOR = (
    (re.compile(r"_(\w+_)?C(_\w+)?::"), "vllm"),
    (re.compile(r"sgl_kernel::"), "sglang"),
    (re.compile(r"aiter::"), "aiter"),
)
_HOLDS_OTHER_PROJECTS = frozenset({"site-packages", "dist-packages", "third_party", "3rdparty"})


def framework_of_operator(operation: str | None) -> str | None:
    return next((name for pattern, name in _FRAMEWORK_OF_OPERATOR if pattern.match(operation or "")), None)


def framework_of_parts(parts: Sequence[str]) -> str | None:
    found = None
    for part in parts:
        found = None if part in _HOLDS_OTHER_PROJECTS else found or _FRAMEWORK_OF_FOLDER.get(part)
    return found


def framework_of_file(path: Path, root: Path) -> str | None:
    inside = path.relative_to(root).parts[:-1]
    is_package = (root / "__init__.py").exists()
    if found := framework_of_parts((root.name, *inside) if is_package else inside):
        return found
    # A checkout keeps csrc/ beside its package, and the root may be that csrc/ itself.
    for folder in path.parents[: len(inside) + 2]:
        if folder.name in ("csrc", "include", "hsa"):
            beside = set(frameworks_in(folder.parent))
            return beside.pop() if len(beside) == 1 else framework_of_parts([folder.parent.name])
    return None


def frameworks_in(folder: Path) -> Iterator[str]:
    for name, framework in _FRAMEWORK_OF_FOLDER.items():
        if folder.name == name or (folder / name).is_dir() or (folder / "python" / name).is_dir():
            yield framework


def installed_roots(given: Sequence[Path]) -> Iterator[Path]:
    """Found without importing them. A framework under a given root replaces its installed copy."""
    replaced = {framework for root in given for framework in frameworks_in(root)}
    for name, framework in _FRAMEWORK_OF_FOLDER.items():
        if framework in replaced or not name.isidentifier():
            continue
        spec = sys.modules[name].__spec__ if name in sys.modules else find_spec(name)
        for location in (spec and spec.submodule_search_locations) or ():
            package = Path(location).resolve()
            yield package
            if package.parent.name not in _HOLDS_OTHER_PROJECTS:  # An editable install.
                yield from (path for part in ("csrc", "hsa") if (path := package.parent / part).is_dir())
