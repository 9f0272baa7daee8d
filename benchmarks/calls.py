"""Time each function and command on a small and a large input: python calls.py RUN

RUN is the directory of a trained Hopper policy.
"""

import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from scipy.special import softmax

import kfold_np
from kfold_np.audit.published import rloo
from kfold_np.numerics import Array
from kfold_np.utils.tables import format_markdown_table

# A label, a function of the input size, and the sizes.
type Case = tuple[str, Callable[[int], object], *tuple[int, ...]]


def compute_reinforce_gradient(batch) -> Array:
    """∂loss/∂logits of REINFORCE, for `check_loss`."""
    scores = np.eye(batch.logits.shape[-1])[batch.actions] - softmax(batch.logits, axis=-1)
    weights = batch.rewards.sum(1, keepdims=True) * batch.mask / len(scores)
    return -weights[..., None] * scores


def compute_gaussian_gradient(batch) -> Array:
    """∂loss/∂(mean, log σ) of REINFORCE, for `check_gaussian_loss`."""
    sigma = np.exp(batch.log_std)
    z = (batch.samples - batch.mean) / sigma
    return -batch.rewards[:, None] * np.column_stack([z / sigma, z**2 - 1]) / len(z)


def generate_function_cases(run: kfold_np.Run, output: Path) -> Iterator[Case]:
    rng, policy = np.random.default_rng(0), run.policy
    obs, rewards = rng.normal(size=(10**6, 11)), rng.normal(size=10**6)
    dones = np.arange(10**6) % 500 == 499
    sweep = partial(kfold_np.sweep, env="CartPole-v1", K=[1, 4], iterations=2, batch_size=500)
    check_loss = partial(kfold_np.check_loss, compute_reinforce_gradient, "numpy")
    check_gaussian = partial(kfold_np.check_gaussian_loss, compute_gaussian_gradient, "numpy")

    def estimate_advantages(n: int) -> object:
        return kfold_np.advantages(obs[:n], rewards[:n], dones[:n])

    yield "load, calls", lambda n: [kfold_np.load(run.path) for _ in range(n)], 1, 100
    yield "evaluate, episodes", lambda n: kfold_np.evaluate(run, episodes=n), 20, 200
    yield "run.policy, calls", lambda n: [policy(x) for x in obs[:n]], 1000, 100_000
    yield "run.policy, rows of one call", lambda n: policy(obs[:n]), 1000, 100_000
    yield "advantages, steps", estimate_advantages, 10**4, 10**6
    yield "check_unbiased, N", lambda n: kfold_np.check_unbiased(rloo, trajectories=n), 2, 64
    yield "check_loss, group size", lambda n: check_loss(group_size=n), 2, 64
    yield "check_gaussian_loss, N", lambda n: check_gaussian(), 2
    yield "audit_run, batches", lambda n: kfold_np.audit_run(run, batches=n), 4, 16
    yield "sweep, short runs", lambda n: sweep(seed=range(n // 2), out=output / str(n)), 2, 20
    yield "report, those runs", lambda n: kfold_np.report(output / str(n)), 2, 20


def generate_command_cases(run: kfold_np.Run, output: Path) -> Iterator[Case]:
    def run_command(*arguments: object) -> None:
        command = [sys.executable, "-m", "kfold_np", *map(str, arguments)]
        subprocess.run(command, cwd=output, check=True, capture_output=True)

    def resume_copy(n: int) -> None:
        copy = shutil.copytree(run.path, output / f"resumed-{n}")
        run_command("resume", copy, "--iterations", run.checkpoint.iteration + n, "--steps", 1e9)

    yield "run.py resume, iterations", resume_copy, 1, 20
    yield "run.py eval, episodes", partial(run_command, "eval", run.path, "--episodes"), 20, 200
    yield "run.py audit, N", partial(run_command, "audit", "--trajectories"), 2, 4
    yield "run.py lecture, runs", partial(run_command, "lecture", "--runs"), 2, 20


def time_call(function: Callable[[int], object], size: int) -> str:
    start_time = perf_counter()
    function(size)
    return f"{size:,}: {perf_counter() - start_time:.3g} s"


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        arguments = kfold_np.load(sys.argv[1]), Path(directory)
        cases = [*generate_function_cases(*arguments), *generate_command_cases(*arguments)]
        rows = [
            [label, time_call(function, small), "".join(time_call(function, n) for n in large)]
            for label, function, small, *large in cases
        ]
    print(format_markdown_table([["call, and its size", "small", "large"], *rows]))
