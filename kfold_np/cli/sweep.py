"""The `sweep` command."""

from argparse import Namespace

from kfold_np.cli.arguments import ArgumentParser
from kfold_np.cli.display import format_command, print_imports
from kfold_np.config.hyperparameters import OPTIONS
from kfold_np.config.settings import Config
lazy from kfold_np.experiments.sweep import sweep
lazy from kfold_np.storage.config_file import read_base_settings

SUMMARY = "train a grid of runs: any training flag may take several values"


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s --env ID [ID ...] --out DIR [options]"
    parser.add_settings(OPTIONS.keys() - {"out"}, is_grid=True)
    parser.add_path("--config", "FILE", "take the defaults from a run's config.json")
    parser.add_path("--out", "DIR", "the parent directory of the runs", required=True)
    parser.add_integer(
        "jobs", 1, 10_000, "concurrent runs: one per core, or 1 for a user's environment"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")


def run_command(args: Namespace) -> None:
    names = {"env", "algo", "baseline", "advantages"} - args.settings.keys()
    stored = {name: x for name, x in read_base_settings(args.config).items() if name in names}
    print_imports(Config(**stored).get_imported_modules())
    options = {name: getattr(args, name) for name in ("out", "config", "jobs", "scheduler")}
    try:
        sweep(**options, **args.settings, progress=True)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Run the same command again to continue.") from None
    print(f"Next: {format_command('report', args.out)}")
