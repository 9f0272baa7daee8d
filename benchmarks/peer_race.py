"""Train rl_games for race.py. It runs in the peers' environment, with one JSON argument."""

import json
import sys
from time import perf_counter
from typing import Any

import numpy as np
from peer_rl_games import load_task_config, run_training
from rl_games.common.algo_observer import AlgoObserver
from stopping_rule import StoppingRule


class StoppingObserver(AlgoObserver):
    """Applies the stopping rule to the environment's rewards, before rl_games scales them."""

    def after_init(self, algo: Any) -> None:
        step, partial_returns = algo.vec_env.step, np.zeros(algo.num_actors)
        self.rule, self.step_count, self.returns = StoppingRule(), 0, []

        def record_step(action: np.ndarray) -> Any:
            obs, rewards, done, info = step(action)
            partial_returns[:] += rewards
            self.returns.extend(partial_returns[done])
            partial_returns[done] = 0
            self.step_count += len(partial_returns)
            return obs, rewards, done, info

        algo.vec_env.step, self.start_time = record_step, perf_counter()

    def after_print_stats(self, frame: int, epoch_num: int, total_time: float) -> None:
        seconds = perf_counter() - self.start_time
        if self.rule.should_stop(seconds, self.step_count, len(self.returns), sum(self.returns)):
            print(json.dumps(self.rule.result))
            sys.exit()
        self.returns.clear()


def main(env: str, seed: int, thread_count: int) -> None:
    params = load_task_config(env, thread_count)
    params["seed"] = seed + 1  # rl_games treats 0 as unseeded.
    # EnvPool adds each instance's index to this seed.
    params["config"]["env_config"]["seed"] = 1000 * seed
    params["config"]["max_epochs"] = -1
    run_training(params, StoppingObserver())


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
