"""Time SB3-contrib's TRPO on EnvPool, with kfold-np's networks, batch size and optimizer steps.

It runs in the peers' environment. speed.py passes one JSON argument and reads one JSON line.
"""

import json
import sys
import warnings
from time import perf_counter
from typing import Any

import envpool
import numpy as np
import torch
from sb3_contrib import TRPO
from stable_baselines3.common.vec_env import VecEnv

BATCH_SIZE = 5000


class EnvPoolVecEnv(VecEnv):
    """Adapts EnvPool to SB3. It omits time-limit bootstrapping, which makes SB3 faster."""

    def __init__(self, env: str, env_count: int) -> None:
        self.pool = envpool.make_gymnasium(env, num_envs=env_count)
        super().__init__(env_count, self.pool.observation_space, self.pool.action_space)
        self.infos: list[dict[str, Any]] = [{}] * env_count

    def reset(self) -> Any:
        return self.pool.reset()[0]

    def step_async(self, actions: Any) -> None:
        self.actions = actions

    def step_wait(self) -> Any:
        obs, rewards, terminated, truncated, _ = self.pool.step(self.actions)
        done = terminated | truncated
        if done.any():
            ids = np.flatnonzero(done).astype(np.int32)
            obs[ids] = self.pool.reset(ids)[0]
        return obs, rewards, done, self.infos

    def get_attr(self, *args: Any, **kwargs: Any) -> list[Any]:
        return [None] * self.num_envs

    set_attr = env_method = env_is_wrapped = close = get_attr


def load_policy_weights(model: TRPO, checkpoint_path: str) -> None:
    """Load `checkpoint_path` into `model`, with the normalizer merged into the first layer."""
    with np.load(checkpoint_path) as checkpoint:
        theta, mean, std = checkpoint["theta"], checkpoint["obs_mean"], checkpoint["obs_std"] + 1e-6
    net = model.policy.mlp_extractor.policy_net
    for layer in (net[0], net[2], net[4], model.policy.action_net):
        k, m = layer.weight.shape
        W, b, theta = np.split(theta, [m * k, m * k + k])
        W = W.reshape(m, k)
        if layer is net[0]:
            W, b = W / std[:, None], b - (mean / std) @ W
        layer.weight.data[:], layer.bias.data[:] = torch.tensor(W.T), torch.tensor(b)
    model.policy.log_std.data[:] = torch.tensor(theta)
    # kfold-np's actions are normalized by the action bounds.
    high = torch.tensor(model.action_space.high)
    model.policy.action_net.weight.data *= high[:, None]
    model.policy.action_net.bias.data *= high
    model.policy.log_std.data += high.log()


def main(
    env: str, env_count: int, thread_count: int, step_count: int, checkpoint_path: str | None = None
) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(thread_count)
    model = TRPO(
        "MlpPolicy",
        EnvPoolVecEnv(env, env_count),
        n_steps=BATCH_SIZE // env_count,
        batch_size=BATCH_SIZE,
        # Two epochs process as many rows as kfold-np's 10 minibatches of 1,000.
        n_critic_updates=2,
        cg_max_steps=10,
        target_kl=1e-4 if checkpoint_path else 0.01,  # Keep a trained policy almost constant.
        policy_kwargs={"net_arch": {"pi": [100, 50, 25], "vf": [32, 32]}},
    )
    model.policy.mlp_extractor.policy_net[5] = torch.nn.Identity()
    if checkpoint_path:
        load_policy_weights(model, checkpoint_path)
    # A warm-up iteration excludes lazy imports and allocations from the timing.
    TRPO("MlpPolicy", model.env, n_steps=2, batch_size=2 * env_count).learn(1)
    start_time = perf_counter()
    model.learn(step_count)
    print(json.dumps({"steps_per_second": model.num_timesteps / (perf_counter() - start_time)}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
