"""The `eval` command."""

from argparse import Namespace
from typing import Any

from kfold_np.cli.arguments import ArgumentParser
from kfold_np.cli.display import print_imports
from kfold_np.utils.tables import format_mean_and_std, format_number
lazy from kfold_np.api.evaluation import evaluate
lazy from kfold_np.api.run import load
lazy from kfold_np.training.display import NOT_REPRODUCIBLE_MESSAGE

SUMMARY = "measure a run's return on new episodes"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_path("run", "RUN", "a run directory")
    parser.add_iteration()
    parser.add_json()
    parser.add_integer("episodes", 1, 100_000, "the number of episodes", 20)
    parser.add_argument("--deterministic", action="store_true", help="act without noise")
    parser.add_path("--video", "FILE", "write the first episode as a GIF")
    parser.add_integer("seed", 0, 2**63 - 1, "the seed of the episodes, if not the run's")
    parser.add_settings(["env", "env_kwargs", "horizon", "workers", "num_envs"])


def run_command(args: Namespace) -> dict[str, Any]:
    run = load(args.run, args.iteration)
    if "env" not in args.settings and (env := run.config.get_import_paths().get("env")):
        print_imports([env.partition(":")[0]])
    options = {name: getattr(args, name) for name in ("episodes", "deterministic", "seed", "video")}
    result = evaluate(run, **options, **args.settings)
    _print_result(result)
    if row := run.measured_by:
        logged_return = format_number(row["return_mean"])
        print(f"log     row {row['iteration']} measured this policy in training: {logged_return}")
    if args.video:
        print(f"video   {args.video}")
    return result


def _print_result(result: dict[str, Any]) -> None:
    mode = "deterministic" if result["deterministic"] else "sampled"
    print(
        f"{result['env']} at iteration {result['iteration']}, {result['episodes']} {mode} episodes"
    )
    mean = format_mean_and_std(result["return_mean"], result["return_std"])
    low, high = format_number(result["return_min"]), format_number(result["return_max"])
    print(f"return  {mean} (mean ± sd), from {low} to {high}")
    limit = f"of at most {result['horizon']:,}" if result["horizon"] else "with no time limit"
    print(f"length  {format_number(result['length_mean'])}, {limit}")
    if result["success_rate"] is not None:
        print(f"success {result['success_rate']:.1%}")
    if result["diverged"]:
        print(f"        the simulation diverged in {result['diverged']:,} episodes")
    if not result["reproducible"]:
        print(f"        {NOT_REPRODUCIBLE_MESSAGE}")
