"""Time rl_games' PPO on EnvPool, with its packaged configuration for the task.

It runs in the peers' environment. speed.py passes one JSON argument and reads one JSON line.
"""

import json
import sys
from importlib.resources import files
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
import yaml
from rl_games.common.algo_observer import AlgoObserver
from rl_games.torch_runner import Runner


class TimingObserver(AlgoObserver):
    """Records the time after each update.

    rl_games cannot load a kfold-np network. To simulate a trained policy's states, the checkpoint's
    actions replace those of rl_games, and the time to compute them is excluded.
    """

    def __init__(self, checkpoint_path: str | None) -> None:
        self.checkpoint = dict(np.load(checkpoint_path)) if checkpoint_path else None
        self.timestamps: list[tuple[int, float]] = []
        self.excluded_seconds, self.rng = 0.0, np.random.default_rng(0)

    def after_init(self, algo: Any) -> None:
        if self.checkpoint is None:
            return
        step, space = algo.vec_env.step, algo.vec_env.action_space
        obs = algo.vec_env.reset()

        def step_with_checkpoint_policy(_: np.ndarray) -> Any:
            nonlocal obs
            start_time = perf_counter()
            actions = (self.sample_actions(obs).clip(-1, 1) * space.high).astype(np.float32)
            self.excluded_seconds += perf_counter() - start_time
            obs, *other_results = step(actions)
            return obs, *other_results

        algo.vec_env.step = step_with_checkpoint_policy

    def sample_actions(self, obs: np.ndarray) -> np.ndarray:
        checkpoint, theta = self.checkpoint, self.checkpoint["theta"]
        h = ((obs - checkpoint["obs_mean"]) / checkpoint["obs_std"]).clip(-10, 10)
        for l, size in enumerate(checkpoint["policy_sizes"][1:]):
            W, c, theta = np.split(theta, [h.shape[1] * size, (h.shape[1] + 1) * size])
            h = h @ W.reshape(-1, size) + c
            h = np.tanh(h) if l < checkpoint["policy_tanh"] else h
        return h + np.exp(theta) * self.rng.normal(size=h.shape)

    def after_print_stats(self, frame: int, epoch_num: int, total_time: float) -> None:
        self.timestamps.append((epoch_num, perf_counter() - self.excluded_seconds))


def load_task_config(env: str, thread_count: int) -> dict[str, Any]:
    """Load rl_games' configuration for `env`, and set its device to the CPU."""
    file = files("rl_games") / "configs" / "mujoco" / f"{env.split('-')[0].lower()}_envpool.yaml"
    params = yaml.safe_load(file.read_text())["params"] | {"torch_threads": thread_count}
    params["config"] |= {"device": "cpu", "mixed_precision": False, "torch_compile": False}
    params["config"]["env_config"]["env_name"] = env
    return params


def run_training(params: dict[str, Any], observer: AlgoObserver) -> None:
    with TemporaryDirectory() as directory:
        params["config"] |= {"train_dir": directory, "print_stats": False}
        runner = Runner(observer)
        runner.load({"params": params})
        runner.run({"train": True})


def main(
    env: str, env_count: int, thread_count: int, step_count: int, checkpoint_path: str | None = None
) -> None:
    params, observer = load_task_config(env, thread_count), TimingObserver(checkpoint_path)
    config = params["config"]
    batch_size = config["num_actors"] * config["horizon_length"]  # Independent of env_count.
    config |= {"num_actors": env_count, "horizon_length": batch_size // env_count}
    config["max_epochs"] = 1 + max(2, step_count // batch_size)
    run_training(params, observer)
    (first_epoch, start_time), *_, (last_epoch, end_time) = observer.timestamps
    timed_steps = (last_epoch - first_epoch) * batch_size
    print(json.dumps({"steps_per_second": timed_steps / (end_time - start_time)}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
