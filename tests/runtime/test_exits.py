import subprocess
import sys

PROGRAM = """
import atexit, pathlib, sys, threading
from hyperloom.runtime.probe.exits import Saver

atexit.register(lambda: print(threading.active_count()))
Saver(pathlib.Path(sys.argv[1]), lambda: print("saved")).hold()
"""


def test_no_thread_of_the_probe_is_left_for_python_to_stop(tmp_path):
    assert subprocess.check_output([sys.executable, "-c", PROGRAM, tmp_path], text=True) == "saved\n1\n"
