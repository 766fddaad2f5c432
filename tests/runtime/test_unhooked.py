PROGRAM = """
import triton
from hyperloom.runtime.launches import Watcher, unhooked, unwatch, watch

def hooks():
    kinds = triton.JITFunction, triton.runtime.Autotuner, triton.compiler.CompiledKernel
    return [vars(each).get("run") for each in kinds]

shipped = hooks()
watch(Watcher())
hooked = hooks()
with unhooked():
    print(hooks() == shipped != hooked)
print(hooks() == hooked)
unwatch()
print(hooks() == shipped)
"""


def test_the_hosts_time_is_taken_with_tritons_own_launch(project):
    assert project.python(project.write("hooks.py", PROGRAM)).split() == ["True"] * 3
