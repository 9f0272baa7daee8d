"""Time `tuned` and rl_games, alternately, to the same training return. Print a CSV row per run."""

import argparse
import csv
import sys
from itertools import product
from tempfile import TemporaryDirectory
from typing import Any

from speed import PEER_INTERPRETER, run_peer
from stopping_rule import StoppingRule

from kfold_np import Config, train
from kfold_np.utils.cpu import get_usable_core_count

TASKS = ["Hopper-v4", "Walker2d-v4", "HalfCheetah-v4", "Ant-v5", "Ant-v4"]


def train_to_target(env: str, seed: int) -> dict[str, float]:
    rule = StoppingRule()

    def should_stop(row: dict[str, Any]) -> bool:
        return_sum = row["episodes"] * row["return_mean"]
        return rule.should_stop(row["seconds"], row["steps"], row["episodes"], return_sum)

    with TemporaryDirectory() as directory:
        config = Config(env=env, seed=seed, preset="tuned", steps=10**8, out=directory)
        train(config, callback=should_stop)
    return rule.result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", nargs="+", default=TASKS)
    parser.add_argument("--seed", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--peers", default=PEER_INTERPRETER, help="the peers' interpreter")
    args = parser.parse_args()
    columns = ["env", "seed", "program", "seconds", "steps", "return"]
    writer = csv.DictWriter(sys.stdout, columns, lineterminator="\n")
    writer.writeheader()
    for env, seed in product(args.env, args.seed):
        job = {"env": env, "seed": seed}
        writer.writerow(job | {"program": "tuned"} | train_to_target(**job))
        peer_result = run_peer(args.peers, "race", **job, thread_count=get_usable_core_count())
        writer.writerow(job | {"program": "rl_games"} | peer_result)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
