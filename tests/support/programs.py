from hyperloom.records.run import Conditions
from hyperloom.targets import target_named
from hyperloom.workload.workload import Workload


def workload_of(command, target="MI355X", measured=False, **conditions):
    """Without asking an interpreter what it has, which takes seconds."""
    known = {"workload": "test", "torch": "", "triton": "", "target": target_named(target)}
    return Workload(command=command, conditions=Conditions(measured=measured, **known, **conditions))
