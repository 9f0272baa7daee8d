"""Time kfold-np and its peers alternately, and print the medians. See docs/performance.md."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, sleep
from typing import NamedTuple

import psutil
from physics import measure_loop_overhead, measure_physics_fraction

from kfold_np import Config, load
from kfold_np.training.components import UserComponents
from kfold_np.training.initialization import create_initial_checkpoint
from kfold_np.training.iteration import compute_batch_episode_count
from kfold_np.training.learner import open_learner
from kfold_np.utils.cpu import get_usable_core_count
from kfold_np.utils.tables import format_markdown_table

COMMAND = [sys.executable, "-m", "kfold_np"]
PEER_INTERPRETER = ".venv-peers/bin/python"
LARGE_TASKS = ["Hopper-v4", "Walker2d-v4", "HalfCheetah-v4", "Ant-v5", "Humanoid-v5"]
SMALL_TASKS = ["Swimmer-v5", "Reacher-v5", "Pusher-v5", "InvertedPendulum-v5"]
SMALL_TASKS += ["InvertedDoublePendulum-v5", "CartPole-v1", "Pendulum-v1"]
# The candidate environment counts of each peer.
PEER_ENV_COUNTS = {"rl_games": [64, 256], "sb3": [50, 250]}
# Additional steps for the pilot and the first iteration, which are not timed.
WARMUP_STEPS = 10_000
type Rows = Iterator[dict[str, object]]


class TrainingProfile(NamedTuple):
    """The profile of a training run. Each duration is in microseconds per step."""

    sampling: float
    update: float
    total: float
    peak_megabytes: float


def wait_and_measure_memory(process: psutil.Popen) -> int:
    """Return the peak resident bytes of `process` and its children, polled until it exits."""
    peak_bytes = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            resident_bytes = sum(p.memory_info().rss for p in [process, *process.children()])
            peak_bytes = max(peak_bytes, resident_bytes)
        sleep(0.25)
    return peak_bytes


def profile_training(env: str, step_count: int, *flags: object) -> TrainingProfile:
    """Profile the command line after its first iteration, including its checkpoints."""
    with TemporaryDirectory() as directory:
        arguments = ["--env", env, "--steps", step_count + WARMUP_STEPS, *flags, "--out", directory]
        command = [*COMMAND, *map(str, arguments)]
        # extra_tasks.py is imported from the working directory.
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, cwd=Path(__file__).parent)
        peak_bytes = wait_and_measure_memory(process)
        progress = load(directory).progress
    timed_steps, total = (progress[name][-1] - progress[name][0] for name in ("steps", "seconds"))
    durations = progress["sample_seconds"][1:].sum(), progress["update_seconds"][1:].sum(), total
    return TrainingProfile(*(1e6 * x / timed_steps for x in durations), peak_bytes / 1e6)


def measure_throughput(env: str, step_count: int, *flags: object) -> float:
    """Return the steps per second."""
    return 1e6 / profile_training(env, step_count, *flags).total


def run_peer(interpreter: str, peer: str, **arguments: object) -> dict[str, float]:
    # Idle threads must not busy-wait on EnvPool's cores. PyTorch does not use OpenBLAS.
    variables = os.environ | {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_NUM_THREADS": "1"}
    script = Path(__file__).with_name(f"peer_{peer}.py")
    command = [interpreter, script, json.dumps(arguments, default=str)]
    output = subprocess.check_output(command, env=variables, stderr=subprocess.DEVNULL)
    return json.loads(output.splitlines()[-1])


def measure_peer_throughput(interpreter: str, peer: str, **arguments: object) -> float:
    return run_peer(interpreter, peer, **arguments)["steps_per_second"]


def tune_peer(interpreter: str, peer: str, env: str) -> Callable[..., float]:
    """Return `measure_peer_throughput`, bound to the fastest environment and thread counts."""
    measure = partial(measure_peer_throughput, interpreter, peer, env=env)
    candidates = [
        {"env_count": env_count, "thread_count": thread_count}
        for env_count, thread_count in product(PEER_ENV_COUNTS[peer], {1, get_usable_core_count()})
    ]
    rates = [round(measure(step_count=10_000, **candidate)) for candidate in candidates]
    print(f"  {env} {peer}: {list(zip(candidates, rates))}", file=sys.stderr)
    return partial(measure, **candidates[rates.index(max(rates))])


def measure_medians(repeat_count: int, **jobs: Callable[[], float]) -> dict[str, float]:
    """Return each job's median. Interleaving the jobs exposes them equally to background load."""
    rounds = [{name: job() for name, job in jobs.items()} for _ in range(repeat_count)]
    return {name: median(results[name] for results in rounds) for name in jobs}


def get_policy_runs(args: argparse.Namespace, env: str) -> dict[str, Path | None]:
    return {"new": None} | ({"trained": args.trained / env} if args.trained else {})


def get_init_flags(run_directory: Path | None) -> list[object]:
    """Return the flags that load a trained policy, with a δ that keeps it almost constant."""
    return ["--init-from", run_directory.absolute(), "--max-kl", 1e-3] if run_directory else []


def benchmark_large_tasks(args: argparse.Namespace) -> Rows:
    for env in args.env or LARGE_TASKS:
        peers = {peer: tune_peer(args.peers, peer, env) for peer in PEER_ENV_COUNTS}
        step_count = 20_000 if env.startswith(("Ant", "Humanoid")) else 40_000
        for policy, run in get_policy_runs(args, env).items():
            checkpoint_path = run and run / "checkpoint.npz"
            jobs = {
                name: partial(peer, step_count=step_count // 2, checkpoint_path=checkpoint_path)
                for name, peer in peers.items()
            }
            jobs["default"] = partial(measure_throughput, env, step_count, *get_init_flags(run))
            rates = measure_medians(args.repeats, **jobs)
            peer_rate = max(rates[name] for name in peers)
            ratio = round(rates["default"] / peer_rate, 2)
            yield {"task": env, "policy": policy, **rates, "÷ the faster peer": ratio}


def benchmark_small_tasks(args: argparse.Namespace) -> Rows:
    for env in args.env or SMALL_TASKS:
        rates = measure_medians(
            args.repeats,
            sb3=partial(tune_peer(args.peers, "sb3", env), step_count=20_000),
            default=partial(measure_throughput, env, 60_000),
        )
        yield {"task": env, **rates, "ratio": round(rates["default"] / rates["sb3"], 2)}


def benchmark_user_tasks(args: argparse.Namespace) -> Rows:
    """Compare with PPO on a user's cheap environment, of which both run one instance."""
    for env in args.env or ["extra_tasks:Battery-v0", "extra_tasks:DiscreteBattery-v0"]:
        rates = measure_medians(
            args.repeats,
            ppo=partial(measure_peer_throughput, args.peers, "sb3_ppo", env=env, step_count=4096),
            default=partial(measure_throughput, env, 100_000),
        )
        yield {"task": env, **rates, "ratio": round(rates["default"] / rates["ppo"], 1)}


def benchmark_instances(args: argparse.Namespace) -> Rows:
    """Compare one instance with two, on an environment that takes 1 ms per step."""
    measure = partial(measure_throughput, "extra_tasks:SlowBattery-v0", 1, "--num-envs")
    rates = measure_medians(args.repeats, one=partial(measure, 1), two=partial(measure, 2))
    yield rates | {"ratio": round(rates["two"] / rates["one"], 2)}


def benchmark_physics(args: argparse.Namespace) -> Rows:
    for env in args.env or LARGE_TASKS:
        with open_learner(Config(env=env), UserComponents()) as learner:
            for policy, run in get_policy_runs(args, env).items():
                checkpoint = load(run).checkpoint if run else create_initial_checkpoint(learner)
                actor, N = checkpoint.actor, compute_batch_episode_count(learner, checkpoint)
                measure_fraction = partial(measure_physics_fraction, learner, actor, N)
                measure_fraction()  # A warm-up call, which allocates the simulations.
                jobs = {"sampling ÷ physics": measure_fraction}
                if env.startswith("HalfCheetah"):  # HalfCheetah's episodes have equal lengths.
                    jobs["µs per pass"] = partial(measure_loop_overhead, learner.task, actor)
                medians = {"µs per pass": None} | measure_medians(args.repeats, **jobs)
                yield {"task": env, "policy": policy, "episodes": N, **medians}


def benchmark_phases(args: argparse.Namespace) -> Rows:
    """Profile the microseconds per step by batch size and worker count."""
    core_count = get_usable_core_count()
    cases = [(5000, 1), (5000, core_count), (50_000, core_count)]
    for env, (batch_size, worker_count) in product(args.env or ["Hopper-v4", "Humanoid-v5"], cases):
        flags = "--batch-size", batch_size, "--workers", worker_count, "--max-kl", 1e-6
        profile = profile_training(env, max(30_000, 2 * batch_size), *flags)
        other = profile.total - profile.sampling - profile.update
        case = {"task": env, "batch": batch_size, "workers": worker_count}
        yield case | profile._asdict() | {"other": other}


def measure_output_latency(expected_text: str, *arguments: str) -> float:
    """Return the seconds until the command line prints `expected_text`."""
    with TemporaryDirectory() as directory:
        start_time = perf_counter()
        with subprocess.Popen(
            [*COMMAND, *arguments], cwd=directory, stdout=subprocess.PIPE, encoding="utf-8"
        ) as process:
            next(line for line in process.stdout if expected_text in line)
            seconds = perf_counter() - start_time
            process.communicate()
    return seconds


def benchmark_startup(args: argparse.Namespace) -> Rows:
    training_flags = "--env", "Hopper-v4", "--iterations", "1"
    yield measure_medians(
        args.repeats,
        help=partial(measure_output_latency, "usage", "--help"),
        iteration=partial(measure_output_latency, "iteration 1 ", *training_flags),
    )


BENCHMARKS = {
    "peers": benchmark_large_tasks,
    "small": benchmark_small_tasks,
    "user": benchmark_user_tasks,
    "instances": benchmark_instances,
    "physics": benchmark_physics,
    "phases": benchmark_phases,
    "startup": benchmark_startup,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", choices=BENCHMARKS, help="by default, all")
    parser.add_argument("--env", nargs="+", help="run only these tasks")
    parser.add_argument("--peers", default=PEER_INTERPRETER, help="the peers' interpreter")
    parser.add_argument("--trained", type=Path, help="a directory with a run at each task's ID")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    for name in args.benchmarks or BENCHMARKS:
        rows = []
        for row in BENCHMARKS[name](args):
            print(f"  {row}", file=sys.stderr)
            rows.append(row)
        table = format_markdown_table([list(rows[0]), *(list(row.values()) for row in rows)])
        print(f"\n{name}\n\n{table}", flush=True)


if __name__ == "__main__":
    main()
