"""pip's copies of the packages whose kernels are measured."""

import subprocess
import sys
import tempfile
from pathlib import Path

from shipping.case import PACKAGES

from hyperloom.settings import Settings


def fetch_sources() -> Path:
    sources = Settings().cache_dir / "benchmark-sources"
    sources.mkdir(parents=True, exist_ok=True)
    for folder, requirement in PACKAGES.items():
        if (sources / folder).is_dir():
            continue
        # Moved into place when whole, so that a broken download is not taken for a finished one.
        with tempfile.TemporaryDirectory(dir=sources) as scratch:
            target = Path(scratch, folder)
            command = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
            if subprocess.call([*command, "--target", target, requirement], stdout=sys.stderr):
                sys.exit(f"pip could not fetch {requirement}; pass --sources")
            target.rename(sources / folder)
    return sources
