"""The `lecture` command."""

from argparse import Namespace
from pathlib import Path

lazy import numpy as np

from kfold_np.cli.arguments import ArgumentParser
from kfold_np.cli.display import check_figure_path
from kfold_np.utils.cpu import get_usable_core_count
from kfold_np.utils.tables import format_text_table
lazy from kfold_np.lecture import examples, step_size
lazy from kfold_np.numerics import Array
lazy from kfold_np.plotting.corridor import CorridorPanel, draw_corridor
lazy from kfold_np.plotting.figures import MATPLOTLIB_MISSING_MESSAGE, is_matplotlib_installed
lazy from kfold_np.utils.worker_pool import WorkerPool

SUMMARY = "control variates, the forms of REINFORCE, stale baselines, and the short corridor"
BATCHES_PER_RUN = 3


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_integer(
        "runs", 1, 10_000, "corridor runs; the step size example has 3 batches per run", 100
    )
    parser.add_integer("episodes", 1, 10_000, "episodes per run", 1000)
    parser.add_integer("seed", 0, 2**63 - 1, "the seed of every random stream", 0)
    parser.add_path("--out", "FILE", "the figure (corridor.png)", default="corridor.png")


def run_command(args: Namespace) -> None:
    check_figure_path(args.out)
    print("Control variates: the integral of e^x over [0, 1], which is e − 1 = 1.718\n")
    integral = examples.estimate_integral(np.random.default_rng(args.seed))
    print(format_text_table([["g", "estimate", "variance", "2 Cov(f, g) − Var g"], *integral]))
    print("\nTwo branches, exactly: reward 1, then 10 with probability 1/4 or else 2\n")
    moments = examples.compute_two_branch_moments()
    print(format_text_table([["estimator", "mean", "variance"], *moments]))
    _print_step_size_table(BATCHES_PER_RUN * args.runs, args.seed)
    print(f"\nThe short corridor: mean return of {args.runs} runs, in each fifth of the episodes\n")
    with WorkerPool(get_usable_core_count()) as pool:
        returns = examples.train_on_corridor(args.runs, args.episodes, args.seed, pool.map)
    _print_corridor_table(returns, args.episodes)
    if is_matplotlib_installed():
        _draw_corridor_figure(returns, args.runs, args.out)
    print(f"Figure: {args.out}" if is_matplotlib_installed() else MATPLOTLIB_MISSING_MESSAGE)


def _print_step_size_table(batch_count: int, seed: int) -> None:
    truth = step_size.T
    columns = [step_size.sample_gradients(kl, batch_count, seed) for kl in step_size.STEP_KLS]
    header = ["estimator", "mean g", *(f"MSE at KL {kl:g}" for kl in step_size.STEP_KLS)]
    rows = [
        [name, np.mean([g[name] for g in columns])]
        + [np.mean((g[name] - truth) ** 2) for g in columns]
        for name in step_size.ESTIMATORS
    ]
    print(f"\nA memorizing baseline after one policy step: ∇J = {truth}, {batch_count} batches\n")
    print(format_text_table([header, *rows]))


def _print_corridor_table(returns: dict[str, Array], episode_count: int) -> None:
    fifths = np.array_split(np.arange(episode_count), min(5, episode_count))
    header = ["episodes", *(f"{i[0] + 1}-{i[-1] + 1}" for i in fifths), "stalled"]
    rows = [
        [name, *(x[i].mean() for i in fifths), examples.find_stalled_runs(x).sum()]
        for name, x in returns.items()
    ]
    print(
        f"{format_text_table([header, *rows])}\n\n"
        f"The optimum is {examples.OPTIMAL_ALIASED_RETURN:.2f} with one policy for all states, and "
        f"{examples.OPTIMAL_OBSERVED_RETURN:g} with observed states.\nThe means include stalled "
        "runs, in which over 10% of the episodes reached the time limit."
    )


def _draw_corridor_figure(returns: dict[str, Array], run_count: int, path: Path) -> None:
    aliased: dict[str, Array] = {}
    observed: dict[str, Array] = {}
    for name, x in returns.items():
        curves = aliased if examples.CORRIDOR_CONDITIONS[name].is_aliased else observed
        curves[name], is_stalled = x.mean(1), examples.find_stalled_runs(x)
        if 0 < is_stalled.sum() < run_count:
            curves[f"{name},\nwithout {is_stalled.sum()} stalled"] = x[:, ~is_stalled].mean(1)
    panels = [
        CorridorPanel("one policy for all states", examples.OPTIMAL_ALIASED_RETURN, aliased),
        CorridorPanel("one policy for each state", examples.OPTIMAL_OBSERVED_RETURN, observed),
    ]
    draw_corridor(panels, f"return, mean of {run_count} runs", path)
