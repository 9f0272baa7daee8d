"""Output that several commands share."""

import sys
from pathlib import Path

from kfold_np.errors import InputError
from kfold_np.utils.console import quote_shell_argument


def get_program_name() -> str:
    """Return the program name as it was invoked, for use in suggested commands."""
    script = Path(sys.argv[0])
    if script.name == "run.py":
        return f"python {quote_shell_argument(sys.argv[0])}"
    return "kfold-np" if script.stem == "kfold-np" else "python -m kfold_np"


def format_command(name: str, path: Path | str) -> str:
    """Return the shell-quoted command line that runs the command `name` on `path`."""
    if str(path).startswith("-"):
        path = f"./{path}"
    return f"{get_program_name()} {name} {quote_shell_argument(str(path))}"


def print_imports(modules: list[str]) -> None:
    """Print the `modules` that a stored run refers to, before they are imported."""
    for module in modules:
        print(f"Importing the module {module!r}, which this run names.")


def check_figure_path(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".pdf"):
        raise InputError(f"--out must be a .png or .pdf file, got {path}")
