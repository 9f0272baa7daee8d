"""Test data and utilities that several test modules share."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st

from kfold_np import Config, train
from kfold_np.core.baselines import MLPBaseline
from kfold_np.core.batch import Batch
from kfold_np.core.categorical import CategoricalPolicy
from kfold_np.core.gaussian import GaussianPolicy
from kfold_np.core.simple_baselines import ConstantBaseline, LinearBaseline, NoBaseline
from kfold_np.core.steps import Step
from kfold_np.numerics.mlp import MLP

ROOT = Path(__file__).parent.parent
IMPORT_PATH = os.pathsep.join([str(ROOT), str(ROOT / "tests"), *sys.path])
WINDOWS = sys.platform == "win32"
WINE = WINDOWS and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")
# On Windows, os.kill terminates a process unconditionally.
KILL = signal.SIGTERM if WINDOWS else signal.SIGKILL
CTRL_C = KILL if WINDOWS else signal.SIGINT  # Windows cannot send Ctrl-C to one process.
requires_signals = pytest.mark.skipif(WINDOWS, reason="POSIX signals")
rngs = st.integers(0, 2**32).map(np.random.default_rng)
BASELINES = {
    "mlp": MLPBaseline(10, (4, 3), step_count=3, learning_rate=0.02, minibatch_size=None),
    "mlp-minibatch": MLPBaseline(10, (4,), step_count=3, learning_rate=0.02, minibatch_size=2),
    "linear": LinearBaseline(time_scale=10),
    "constant": ConstantBaseline(),
    "none": NoBaseline(),
}
SMALL_SETTINGS = {"policy_hidden": (8,), "baseline_hidden": (8,), "batch_size": 100, "workers": 1}
SMALL_FLAGS = ["--policy-hidden", "8", "--baseline-hidden", "8", "--batch-size", "100"]
# An MDP whose moments below were computed independently, in rational arithmetic.
TWO_STATE = {
    "start": [0.75, 0.25],
    "transitions": [[[0.75, 0.25], [0.25, 0.75]], [[0.5, 0.5], [0.0, 1.0]]],
    "rewards": [[6, 5], [4, 8]],
    "terminal": [[1, 0]],
    "policy": [[0.6, 0.4], [0.2, 0.8]],
    "horizon": 2,
    "gamma": 0.5,
}


def take_gradient_step(L, rng):
    """Gradient ascent at α = 1, so that θ′ − θ is the gradient estimate."""
    return Step(L.theta + L.gradient())


def compute_central_differences(f, x, h=1e-5):
    """Return the Jacobian of `f` at `x`, with the axis of `x` first."""
    return np.array([(f(x + h * e) - f(x - h * e)) / (2 * h) for e in np.eye(len(x))])


def make_random_policy(rng, discrete, sizes=(3, 4, 3, 2, 2)):
    """`discrete` is False (Gaussian), True (categorical) or a tuple of MultiDiscrete sizes."""
    if isinstance(discrete, tuple):
        sizes = (*sizes[:-1], sum(discrete))
    net = MLP(sizes, tanh_layer_count=min(2, len(sizes) - 2))
    choices = np.array(sizes[-1] if discrete is True else discrete)
    policy = CategoricalPolicy(net, choices) if discrete else GaussianPolicy(net)
    return policy, 0.5 * rng.normal(size=len(policy.init_parameters(rng)))


def make_random_batch(rng, policy, theta, lengths):
    n, N, d = sum(lengths), len(lengths), policy.net.sizes[0]
    obs = rng.normal(size=(n, d)).astype(theta.dtype)
    actions = policy.sample_actions(theta, obs, rng)
    last_obs = rng.normal(size=(N, d)).astype(theta.dtype)
    return Batch(
        obs, actions, rng.normal(3, 2, n), np.array(lengths), last_obs, rng.random(N) < 0.5
    )


def train_small_run(env="CartPole-v1", baseline_object=None, rule_object=None, **settings):
    """Train with small default settings, on an environment id or factory."""
    named = {"env": env} if isinstance(env, str) else {}
    budget = {} if "steps" in settings else {"iterations": 2}
    config = Config(**SMALL_SETTINGS | named | budget | settings)
    return train(config, None if named else env, baseline_object, rule_object)


def read_results(path):
    """Return the contents of a run directory, except the timings."""
    from kfold_np.storage.progress import read_progress

    with np.load(Path(path, "checkpoint.npz")) as archive:
        arrays = {name: archive[name].tobytes() for name in archive}
    log = read_progress(Path(path, "progress.csv"))
    # Compare by repr, because NaN != NaN.
    return arrays | {f"log {k}": repr(v.tolist()) for k, v in log.items() if "seconds" not in k}


def start_cli_process(*words, **options):
    """Start `python run.py` in a new process group, with toy_envs on the import path."""
    return subprocess.Popen(
        [sys.executable, ROOT / "run.py", *map(str, words)],
        env=os.environ | {"PYTHONPATH": IMPORT_PATH} | options.pop("env", {}),
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
        encoding="utf-8",
        start_new_session=True,
    )


def send_signal(process, number):
    """Send SIGINT to the process group, as a terminal does, and any other signal to the parent."""
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)


def wait_for_exit(process):
    try:
        out, err = process.communicate(timeout=150)
    finally:
        process.kill()
    return process.returncode, out, err


def wait_until(condition, timeout=90):
    """Poll `condition` for up to `timeout` seconds, and return its first truthy result."""
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return found


def count_logged_rows(path):
    log = Path(path, "progress.csv")
    return log.read_bytes().count(b"\n") - 1 if log.exists() else -1


def find_running_workers(parent):
    """Return the children with a second thread, which a worker has once it has started.

    On Windows, a child is orphaned if its parent is killed during its creation.
    """
    import psutil

    found = []
    for child in psutil.Process(parent.pid).children():
        with suppress(psutil.NoSuchProcess):
            if child.num_threads() > 1:
                found.append(child)
    return found


def have_processes_exited(processes):
    import psutil

    def has_exited(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_exited, processes))
