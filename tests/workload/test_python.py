import subprocess
import sys

import pytest

from hyperloom.workload.python import environment


@pytest.mark.parametrize(
    ("place", "is_cached"), [("lib/site-packages", True), ("lib/dist-packages", True), ("project", False)]
)
def test_only_installed_packages_get_bytecode(tmp_path, monkeypatch, place, is_cached):
    package = tmp_path / place / "library"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("SIZE = 1\n")
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    monkeypatch.delenv("PYTHONPYCACHEPREFIX", raising=False)
    subprocess.run([sys.executable, "-c", "import library"], env=environment(gpu=False), check=True)
    assert (package / "__pycache__").exists() == is_cached
