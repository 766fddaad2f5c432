"""The build backend for `pip install`. It needs no package, so it works offline."""

import base64
import hashlib
import zipfile
from pathlib import Path


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    here = Path(__file__).parent
    [package] = here.glob("hyperloom_patches_*")
    # One name for all exports, so that installing one takes out the last.
    release = f"hyperloom_patches-0+p{package.name.rpartition('_')[2]}"
    info = f"{release}.dist-info"
    files = {
        file.relative_to(here).as_posix(): file.read_bytes()
        for file in sorted(package.iterdir())
        if file.is_file()
    }
    texts = {
        "hyperloom_patches.pth": f"import {package.name}\n",
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: hyperloom-patches\n"
        f"Version: {release.partition('-')[2]}\nRequires-Python: >=3.10\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files.update({name: text.encode() for name, text in texts.items()})
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    wheel = f"{release}-py3-none-any.whl"
    with zipfile.ZipFile(Path(wheel_directory, wheel), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return wheel


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
