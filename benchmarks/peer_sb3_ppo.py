"""Time SB3's PPO at its defaults, on one instance of a Gymnasium environment.

It runs in the peers' environment. speed.py passes one JSON argument and reads one JSON line.
"""

import json
import sys
from time import perf_counter

import gymnasium as gym
import torch
from stable_baselines3 import PPO


def main(env: str, step_count: int) -> None:
    torch.set_num_threads(1)  # More threads are slower on matrices of this size.
    model = PPO("MlpPolicy", gym.make(env), device="cpu")
    model.learn(1)  # A warm-up iteration excludes lazy imports and allocations from the timing.
    start_time = perf_counter()
    model.learn(step_count)
    print(json.dumps({"steps_per_second": model.num_timesteps / (perf_counter() - start_time)}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
