"""An export's MoE tables once more, as the folders that vLLM's and SGLang's own variables name."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from hyperloom.patches.folder import Group

TABLES = "tables"
VLLM, SGLANG = "VLLM_TUNED_CONFIG_FOLDER", "SGLANG_MOE_CONFIG_DIR"


def write_tables(folder: Path, groups: Sequence[Group]) -> list[str]:
    """Returns the lines that it adds to `env`."""
    homes: dict[str, Path] = {}
    # A table that came with a change to Python was not judged without it.
    for group in (each for each in groups if all(name.endswith(".json") for name in each.texts)):
        for name, text in group.texts.items():
            path = Path(name)
            configs = next((parent for parent in path.parents[:2] if parent.name == "configs"), None)
            variable = _variable_for(configs) if configs else None
            if not configs or not variable:
                continue
            home = homes[variable] = folder / TABLES / variable.partition("_")[0].lower()
            if (
                variable == SGLANG and not home.exists() and configs.is_dir()
            ):  # It replaces the shipped folder.
                for shipped in configs.rglob("*.json"):
                    copy = home / shipped.relative_to(configs.parent)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(shipped, copy)
            file = home / (path.relative_to(configs.parent) if variable == SGLANG else path.name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text.encode())
    lines = [f"{variable}={home}" for variable, home in homes.items()]
    with (folder / "env").open("a") as env:
        env.writelines(f"{line}\n" for line in lines)
    return lines


def _variable_for(configs: Path) -> str | None:
    """The one that the code beside a folder of tables reads."""
    texts = [file.read_bytes() for file in configs.parent.glob("*.py")]
    return next((name for name in (VLLM, SGLANG) if any(name.encode() in text for text in texts)), None)
