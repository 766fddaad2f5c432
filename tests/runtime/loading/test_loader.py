import pytest

from hyperloom.runtime import load
from hyperloom.runtime.loading.loader import Loader


@pytest.fixture
def package(project):
    project.write("engine/__init__.py", "import a_dependency_that_is_missing")
    project.write(
        "engine/core/utils/__init__.py", "from engine.core.utils.device import *\nfrom .net import *"
    )
    project.write("engine/core/utils/net.py", "import also_missing\nPORT = also_missing.port()")
    project.write("engine/core/utils/device.py", "import also_missing\ndef lanes():\n    return 64")
    project.write("engine/ops/__init__.py", "")
    project.write("engine/ops/common.py", "TABLE = {}\nfor size in (1, 2):\n    TABLE[size] = size * 10")
    return project.write(
        "engine/ops/gemm.py",
        """
        from __future__ import annotations
        import dataclasses, also_missing
        from engine.core.utils import PORT, lanes
        from . import common

        x = also_missing.expensive()
        raise SystemExit("the rest of the file must not run")

        @dataclasses.dataclass
        class Tile:
            size: int

        def launcher(x: NotDefined, remote=False):
            from engine.ops.common import TABLE
            return PORT() if remote else Tile(x * lanes() + common.TABLE[1] + TABLE[2]).size
        """,
    )


def test_only_the_needed_definitions_of_an_unimportable_package_are_loaded(package):
    assert load(package, "launcher")(1) == 94


def test_a_definition_that_failed_names_its_cause_when_it_is_used(package):
    with pytest.raises(ImportError, match="also_missing"):
        load(package, "launcher")(1, remote=True)


def test_a_name_that_is_not_there_is_an_error(package):
    with pytest.raises(AttributeError, match="does not define `absent`"):
        load(package, "absent")


def test_an_overlay_replaces_an_imported_file_and_leaves_the_tree_alone(package, tmp_path):
    common = package.with_name("common.py")
    before = common.read_text()
    loader = Loader({str(common): before.replace("10", "100")}, tmp_path)
    assert loader.module(package).launcher(1) == 364
    assert common.read_text() == before and not list(package.parents[1].rglob("__pycache__"))


def test_a_files_own_getattr_supplies_what_it_does_not_define(tmp_path):
    (tmp_path / "lazy.py").write_text("def __getattr__(name):\n    return len(name)\n\n\nSIZE = 1\n")
    assert [load(tmp_path / "lazy.py", name) for name in ("four", "SIZE")] == [4, 1]


def test_a_script_inside_a_package_finds_a_patchs_new_file_beside_it(package, project, monkeypatch):
    script = project.write("engine/examples/main.py", "from _new import VALUE")
    monkeypatch.syspath_prepend(script.parent)
    loader = Loader({str(script.with_name("_new.py")): "VALUE = 7"}, project.root)
    assert loader.module(script).VALUE == 7


def test_an_import_inside_a_launcher_is_searched_for_only_once(package, monkeypatch):
    """The search would be timed as the launcher's own work on the host."""
    launcher = load(package, "launcher")
    launcher(1)
    monkeypatch.delattr(Loader, "file_of")
    assert launcher(1) == 94
