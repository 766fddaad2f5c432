"""rocprofv3's default output, an SQLite database in the rocpd schema."""

import contextlib
import sqlite3
from pathlib import Path

from hyperloom.agents.kernel.intake.traces.rocprof import kernel_name
from hyperloom.agents.kernel.intake.traces.timeline import NO_CORRELATION, Lane, Timeline
from hyperloom.errors import InputError

# Each process has tables of its own, behind these views, and `guid` keeps their ids apart.
_DISPATCHES = """
    SELECT COALESCE(NULLIF(symbol.display_name, ''), symbol.kernel_name, '(unnamed)'),
           dispatch.guid, dispatch.agent_id, dispatch.queue_id,
           dispatch.start / 1000.0, (dispatch."end" - dispatch.start) / 1000.0
    FROM rocpd_kernel_dispatch AS dispatch
    LEFT JOIN rocpd_info_kernel_symbol AS symbol
        ON symbol.id = dispatch.kernel_id AND symbol.guid = dispatch.guid
"""
_COPIES = 'SELECT TOTAL("end" - start) / 1000 FROM rocpd_memory_copy WHERE "end" > start'


def read_rocprof_database(path: Path) -> Timeline:
    timeline = Timeline(vendor="amd")
    try:
        with contextlib.closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            database.text_factory = lambda text: text.decode(errors="replace")
            names = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            if "rocpd_kernel_dispatch" not in names:
                raise InputError(
                    f"{path}: an SQLite database, but not rocprofv3's (no rocpd_kernel_dispatch)"
                )
            for name, process, agent, queue, start, duration in database.execute(_DISPATCHES):
                lane = Lane((process, agent), queue)
                timeline.kernels.add(kernel_name(str(name)), lane, start or 0.0, duration, NO_CORRELATION)
            if "rocpd_memory_copy" in names:
                [(timeline.copy_time_us,)] = database.execute(_COPIES)
    except sqlite3.Error as error:
        raise InputError(f"{path}: the database cannot be read: {error}") from None
    return timeline
