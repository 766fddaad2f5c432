import pytest

from hyperloom.agents.kernel.backends.agent.answers import Replacement
from hyperloom.agents.kernel.backends.agent.edits import edited
from hyperloom.patches.diff import PatchError

SEEN = ["import torch\n", "# Old.\n@jit\ndef kernel():\n    pass\n\n\ndef launch():\n    kernel()\n"]
TEXT = f"{SEEN[0]}\n\ndef other():\n    pass\n\n\n{SEEN[1]}"


def defined(code, text=TEXT, seen=SEEN):
    return edited({"a.py": text}, {"a.py": seen}, [Replacement(old="", new=code)])["a.py"]


def test_a_definition_replaces_its_namesake_and_follows_what_it_needs():
    text = defined("import torch\nWIDE = 4\n@jit(WIDE)\ndef kernel():\n    return 1")
    assert text == TEXT.replace(
        "# Old.\n@jit\ndef kernel():\n    pass", "WIDE = 4\n\n\n@jit(WIDE)\ndef kernel():\n    return 1"
    )


def test_a_new_definition_goes_above_the_last_function_with_the_files_line_ends():
    text = defined(
        "def new():\n    pass", TEXT.replace("\n", "\r\n"), [each.replace("\n", "\r\n") for each in SEEN]
    )
    assert text == TEXT.replace("def launch", "def new():\n    pass\n\n\ndef launch").replace("\n", "\r\n")


def test_a_fragment_is_no_definition():
    with pytest.raises(PatchError, match="must be whole Python"):
        defined("    x = 1")
