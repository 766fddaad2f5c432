"""Runs one launch with Proton's records in its IR, through Triton's override folder, which AMD has too."""

import contextlib
import json
import math
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import triton

from hyperloom.runtime.requests import Buffer, Scope, Trace, Traced
from hyperloom.runtime.worker.calls import CaseRunner
from hyperloom.runtime.worker.launch_log import LaunchLog
from hyperloom.runtime.worker.resources import resources_of

CYCLES_PER_UNIT = 1000
"""Proton's trace gives microseconds of a clock that it takes to run at 1 GHz."""
_CLOCK = re.compile(r"%clock|s_memtime|s_memrealtime|s_sendmsg_rtn|SHADER_CYCLES")


class ProtonError(Exception):
    """Proton's hooks may be left in place, so the process must end."""


def trace(
    runner: CaseRunner, log: LaunchLog, request: Trace, scratch: str, flush: Callable[[], None]
) -> Traced:
    if not hasattr(triton.knobs.proton, "disable"):
        raise ProtonError(f"cycles per region need Triton 3.6, and this is {triton.__version__}")
    try:
        import triton.profiler as proton
    except (ImportError, OSError) as error:
        raise ProtonError(f"this Triton has no usable Proton ({error})") from None
    if triton.knobs.proton.disable:
        raise ProtonError("TRITON_PROTON_DISABLE is set")
    reference = runner.reference(request.trial)  # The original's runs must not meet the detour.
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)

        def detour(run: Callable[..., Any]) -> Any:
            # The session spans this launch alone: Proton takes every other one to have left records too.
            with overriding(run(warmup=True), request.ttgir, request.instrumented, folder):
                session = proton.start(
                    str(folder / "cycles"),
                    data="trace",
                    backend="instrumentation",
                    mode=mode_for(request.buffer),
                )
                require_overridden(run(warmup=True))
                flush()
                compiled = run()
                proton.finalize(session)
            return compiled

        log.detours = {request.position: detour}
        try:
            mismatch = runner.check_against(reference, request.overlay).mismatch
            scopes = read_scopes(folder / "cycles.chrome_trace")
        except ProtonError:
            raise
        except Exception as error:
            cause = next(iter(str(error).strip().splitlines()), "")
            raise ProtonError(
                f"the run with records failed ({type(error).__name__}: {cause[:300]})"
            ) from error
        finally:
            log.detours = {}
        compiled, (_, launch) = log.compiled[request.position], log.launches[request.position]
        programs = math.prod(launch.grid)
        return Traced(
            programs * compiled.metadata.num_ctas, scopes, resources_of(compiled, programs), mismatch
        )


def mode_for(buffer: Buffer) -> Any:
    """One warp's records: a trace of all warps would be as many times larger."""
    from triton.profiler.mode import Default

    return Default(
        sampling_strategy="selective", sampling_options="0", buffer_type=buffer.place, buffer_size=buffer.size
    )


@contextlib.contextmanager
def overriding(plain: Any, ttgir: str, instrumented: str, folder: Path) -> Iterator[None]:
    """Within this, the kernel `plain` is built from `instrumented`, in a cache that nothing else reads."""
    if plain.asm["ttgir"] != ttgir:
        raise ProtonError("the call does not launch the same kernel each time")
    knobs = triton.knobs
    with knobs.cache.scope(), knobs.compilation.scope():
        knobs.cache.dir, knobs.cache.override_dir = str(folder / "cache"), str(folder / "override")
        knobs.compilation.override = True
        knobs.compilation.store_binary_only = False
        home = Path(triton.runtime.cache.get_override_manager(plain.src.hash()).cache_dir)
        home.mkdir(parents=True)
        (home / next(name for name in plain.metadata_group if name.endswith(".ttgir"))).write_text(
            instrumented
        )
        yield


def require_overridden(compiled: Any) -> None:
    """Triton says nothing when it finds no file to override with."""
    assembly = compiled.asm.get("amdgcn") or compiled.asm["ptx"]
    if "proton.record" not in compiled.asm["ttgir"] or not _CLOCK.search(assembly):
        raise ProtonError("Triton did not build the kernel from the instrumented IR")


def read_scopes(file: Path) -> tuple[Scope, ...]:
    if not file.is_file():
        raise ProtonError("Proton wrote no trace")
    entries: Counter[str] = Counter()
    cycles: Counter[str] = Counter()
    for event in json.loads(file.read_text().strip() or "{}").get("traceEvents", ()):
        if event.get("ph") == "X":
            entries[event["name"]] += 1
            cycles[event["name"]] += round(event["dur"] * CYCLES_PER_UNIT)
    return tuple(Scope(name, count, cycles[name]) for name, count in entries.items())
