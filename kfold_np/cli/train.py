"""The `train` command."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from kfold_np import __version__
from kfold_np.cli.arguments import ArgumentParser
from kfold_np.cli.display import format_command, print_imports
from kfold_np.config.hyperparameters import OPTIONS
from kfold_np.config.settings import Config, merge_settings
from kfold_np.utils.progress_line import format_duration
from kfold_np.utils.tables import format_number
lazy from kfold_np.api.run import Run
lazy from kfold_np.api.training import train
lazy from kfold_np.plotting.figures import MATPLOTLIB_MISSING_MESSAGE, is_matplotlib_installed
lazy from kfold_np.storage.config_file import read_base_settings
lazy from kfold_np.storage.progress import compute_final_return

SUMMARY = "train a policy; the command name may be omitted"


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s --env ID [options]"
    parser.add_settings(OPTIONS)
    parser.add_path("--config", "FILE", "take the defaults from a run's config.json")
    parser.add_argument("--version", action="version", version=f"kfold-np {__version__}")


def run_command(args: Namespace) -> None:
    config = Config(**merge_settings(read_base_settings(args.config), args.settings))
    if args.config:
        print_imports(config.get_imported_modules())
    train_with_summary(partial(train, config))


def train_with_summary(train_function: Callable[..., Run]) -> None:
    """Call `train_function` with a progress line, then print the result and the next command."""
    try:
        run = train_function(progress=True)
    except KeyboardInterrupt as interrupt:  # `interrupt.args` has the run directory, if one exists.
        hints = (f"To continue: {format_command('resume', path)}" for path in interrupt.args)
        raise KeyboardInterrupt(*hints) from None
    log, is_local = run.progress, run.path.is_relative_to(Path.cwd())
    path = run.path.relative_to(Path.cwd()) if is_local else run.path
    step_count, seconds = log["steps"][-1], log["seconds"][-1]
    final_return = format_number(compute_final_return(log))
    print(f"\nFinal return {final_return}, over the last tenth of {step_count:,} steps.")
    print(f"It took {format_duration(seconds)}, at {step_count / seconds:,.0f} steps a second.")
    if diverged_count := sum(log.get("diverged", [])):
        print(
            f"The simulation diverged in {diverged_count:,} episodes, and MuJoCo reset its state."
        )
    print(f"Results are in {path}")
    if not is_matplotlib_installed():
        print(MATPLOTLIB_MISSING_MESSAGE)
    print(f"Next: {format_command('eval', path)}, or with --iteration best")
