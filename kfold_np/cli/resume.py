"""The `resume` command."""

from argparse import Namespace
from functools import partial

from kfold_np.cli.arguments import ArgumentParser
from kfold_np.cli.display import print_imports
from kfold_np.cli.train import train_with_summary
lazy from kfold_np.api.training import resume
lazy from kfold_np.storage.config_file import read_run_config

SUMMARY = "continue an interrupted run, or extend a finished one"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_path("run", "RUN", "a run directory")
    parser.add_integer("steps", 1, 10**11, "the new total of steps")
    parser.add_integer("iterations", 1, 10**7, "the new total of iterations")
    parser.add_settings(["workers", "num_envs"])


def run_command(args: Namespace) -> None:
    config, _ = read_run_config(args.run)
    print_imports(config.get_imported_modules())
    train_with_summary(
        partial(resume, args.run, steps=args.steps, iterations=args.iterations, **args.settings)
    )
