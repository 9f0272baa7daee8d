"""The files of a run directory, and its name."""

import re
from contextlib import suppress
from pathlib import Path

from kfold_np.config.settings import Config
from kfold_np.utils.files import guard_write

CONFIG_FILE = "config.json"
PROGRESS_FILE = "progress.csv"
CHECKPOINT_FILE = "checkpoint.npz"
CURVES_FILE = "curves.png"
RUN_FILE_PATTERN = re.compile(
    r"config\.json|progress\.csv|curves\.png|checkpoint(-\d+|-best)?\.npz|events\.out\.[\w.-]+"
)


def get_checkpoint_name(iteration: int | str) -> str:
    return f"checkpoint-{iteration}.npz"


def list_run_files(path: Path) -> list[Path]:
    return sorted(file for file in path.glob("*") if RUN_FILE_PATTERN.fullmatch(file.name))


def sanitize_name(text: str) -> str:
    """Return `text` as a single path component that is valid on every system."""
    return re.sub(r"[^A-Za-z0-9_.,+-]+", "-", text).strip("-.")[:120]


def create_run_directory(config: Config) -> Path:
    """Create runs/ENV_K4_seed0, with the first unused suffix -2, -3, … if it already exists."""
    name = f"{sanitize_name(config.env or 'factory')}_K{config.K}_seed{config.seed}"
    path, attempt = Path("runs", name), 1
    with guard_write(path):
        path.parent.mkdir(exist_ok=True)
        while True:
            with suppress(FileExistsError):
                path.mkdir()
                return path
            attempt += 1
            path = path.with_name(f"{name}-{attempt}")
