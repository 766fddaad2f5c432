"""Compiles every launch of shapes.py again with Proton's records in it, by the product's own route."""

import json
import sys
import tempfile
from pathlib import Path

from hyperloom.agents.kernel.diagnosis.instrument import instrument
from hyperloom.runtime.cpu import pretend
from hyperloom.runtime.launches import Watcher, watch
from hyperloom.runtime.requests import Buffer
from hyperloom.runtime.worker import proton
from hyperloom.targets import target_named


class Compiler(Watcher):
    def launch(self, call, run):
        # What `proton.start` does to the compiler. The rest of it needs a device.
        from triton.profiler.hooks.instrumentation import InstrumentationHook

        plain = run(warmup=True)
        # On AMD, Triton 3.6 has no buffer in global memory.
        ttgir, place = (
            plain.asm["ttgir"],
            "global" if len(found) % 2 and target.backend == "cuda" else "shared",
        )
        hook = InstrumentationHook(proton.mode_for(Buffer(place, 2048)))
        text = instrument(ttgir).text
        with tempfile.TemporaryDirectory() as folder, proton.overriding(plain, ttgir, text, Path(folder)):
            hook.activate()
            proton.require_overridden(run(warmup=True))
            hook.deactivate()
        try:
            proton.require_overridden(run(warmup=True))
        except proton.ProtonError:
            found[call.function.__name__ + "_flat" * bool(call.bound.get("FLATTEN"))] = ttgir


if __name__ == "__main__":
    target, found = target_named(sys.argv[1]), {}
    pretend.pretend_torch(target)
    pretend.pretend_triton(target)
    watch(Compiler())
    import shapes

    shapes.call_all()
    Path(sys.argv[2]).write_text(json.dumps(found))
