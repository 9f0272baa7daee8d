"""Mutation testing: apply one realistic fault at a time to a copy, and report the test that fails.

python tests/mutate.py [WORD ...]    # only the mutants whose names contain a WORD
"""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
NUMERICS, POLICY = "tests/numerics", "tests/core/test_policy.py"
UNBIASED, CROSSFIT = "tests/core/test_unbiased.py", "tests/core/test_crossfit.py"
RETURNS, STEPS = "tests/core/test_returns.py", "tests/core/test_steps.py"
SHARED_SEEDS, ROLLOUT = "tests/core/test_shared_seeds.py", "tests/sampling/test_rollout.py"
ITERATION, SETTINGS = "tests/training/test_iteration.py", "tests/config/test_hyperparameters.py"
GROUPS = "tests/training/test_shared_seed_training.py"
CHECK = "tests/audit/test_our_advantages.py"  # `check_unbiased` must detect biased advantages too.


class Mutant(NamedTuple):
    path: str  # The source file's path, relative to the package directory.
    test_paths: list[str]  # Each test path must fail with the mutant applied.
    original: str
    replacement: str


MUTANTS = {
    "a baseline is fitted on its own fold": Mutant(
        "core/crossfit.py", [UNBIASED, CHECK], "batch.select_trajectories(~fold)", "batch",
    ),
    "target scaling is shared by all folds": Mutant(
        "core/crossfit.py", [UNBIASED, CHECK],
        "b = self.baseline.predict(state, held_out.obs",
        "scale = np.append(G_training, self.compute_returns(state, held_out)).std()\n"
        "        b = self.baseline.predict(state | {'scale': scale}, held_out.obs",
    ),
    "a baseline starts from another fold's fit on this batch": Mutant(
        "core/crossfit.py", [CROSSFIT, CHECK],
        "repeat(batch), states,",
        "repeat(batch), [self.fit_fold(batch, states[0], folds[0]).state] * self.K,",
    ),
    "advantages are centered by those of the other folds": Mutant(
        "core/crossfit.py", [UNBIASED, CHECK],
        "        A = G - b - seed_term\n",
        "        A = G - b - seed_term\n"
        "        for rows in [batch.get_step_mask(fold) for fold in folds if self.K > 1]:\n"
        "            A[rows] -= (G - b)[~rows].mean()\n",
    ),
    "time is divided by the episode's own length": Mutant(
        "core/crossfit.py", [UNBIASED, CHECK],
        "held_out.t)", "10 * held_out.t / held_out.lengths.repeat(held_out.lengths))",
    ),
    "K = 1 fits before it predicts": Mutant(
        "core/crossfit.py", [UNBIASED, CHECK], "elif self.same_batch:", "elif True:",
    ),
    "the weight γ^t is omitted": Mutant(
        "core/crossfit.py", [UNBIASED, CHECK], "A * self.gamma**batch.t", "A",
    ),
    "the gradient is divided by the step count": Mutant(
        "core/surrogate.py", [UNBIASED, CHECK], "self.A) / self.batch.N", "self.A) / len(self.A)",
    ),
    "folds are assigned by length": Mutant(
        "core/crossfit.py", [UNBIASED, CHECK],
        "partition_trajectories(batch.N, self.K)",
        "[x[batch.lengths.argsort().argsort()] for x in partition_trajectories(batch.N, self.K)]",
    ),
    "the folds' steps are weighted by their step counts": Mutant(
        "core/kfold.py", [UNBIASED],
        "np.mean([step.theta - theta for step in steps], axis=0)",
        "np.average([step.theta - theta for step in steps], 0, "
        "[batch.get_step_mask(fold).sum() for fold in folds])",
    ),
    "a return includes a step of the next episode": Mutant(
        "core/returns.py", [RETURNS, CHECK], "start, end - 1)", "start, min(end, len(G) - 1))",
    ),
    "GAE does not discount the next value": Mutant(
        "core/returns.py", [RETURNS, CHECK], "gamma * b_next", "b_next",
    ),
    "a terminal state is bootstrapped": Mutant(
        "core/crossfit.py", [RETURNS, CHECK], "np.where(batch.terminated, 0, b_last)", "b_last",
    ),
    "rewards are centered regardless of the episode's length": Mutant(
        "core/crossfit.py", [UNBIASED],
        "center_rewards(batch, mean_reward, length, self.gamma)", "batch.rewards - mean_reward",
    ),
    "an episode's own residual is in the group mean": Mutant(
        "core/crossfit.py", [SHARED_SEEDS],
        "predict_residuals(e, cells,",
        "predict_residuals(np.append(e, self.compute_returns(state, held_out) - b), "
        "np.append(cells, get_cell_labels(held_out)),",
    ),
    "an episode's own residual is in the correlation": Mutant(
        "core/crossfit.py", [SHARED_SEEDS],
        "estimate_correlation(e, cells,",
        "estimate_correlation(np.append(e, self.compute_returns(state, held_out) - b), "
        "np.append(cells, get_cell_labels(held_out)),",
    ),
    "a group shares its action noise": Mutant(
        "sampling/rollout.py", [GROUPS],
        "rng = key.make_rng(episode_index)\n",
        "rng = key.make_rng(episode_index - episode_index % group_size)\n",
    ),
    "the tanh derivative is 1 − h": Mutant(
        "numerics/mlp.py", [NUMERICS], "self.h[l + 1] ** 2", "self.h[l + 1]",
    ),
    "merged linear layers omit the first bias": Mutant(
        "numerics/mlp.py", [NUMERICS], "c @ layer.W + layer.c", "layer.c",
    ),
    "forward mode omits the biases": Mutant("numerics/mlp.py", [NUMERICS], " + dc", ""),
    "Adam has no bias correction": Mutant(
        "numerics/adam.py", [NUMERICS], " / (1 - BETA2**self.step_count)", "",
    ),
    "conjugate gradient is steepest descent": Mutant(
        "numerics/cg.py", [NUMERICS], "p = r + (r @ r) / rr * p", "p = r",
    ),
    "the log σ Fisher block is I": Mutant("core/gaussian.py", [POLICY], "2 * len(", "len("),
    "the log σ score omits its −1": Mutant("core/gaussian.py", [POLICY], "(z**2 - 1)", "(z**2)"),
    "the categorical Fisher matrix omits p pᵀ": Mutant(
        "core/categorical.py", [POLICY], " - self._reduce_per_dimension(np.add, p * Jv)", "",
    ),
    "the score ignores the action mask": Mutant(
        "core/surrogate.py", [UNBIASED, POLICY],
        "policy(theta, batch.obs, batch.action_masks)", "policy(theta, batch.obs)",
    ),
    "the Fisher subsample has a fixed offset": Mutant(
        "core/surrogate.py", [POLICY],
        "rng.integers(starts, np.minimum(starts + stride, len(self.A)))", "starts",
    ),
    "the KL divergence is reversed": Mutant(
        "core/surrogate.py", [POLICY], "self.pi.kl(new)", "new.kl(self.pi)",
    ),
    "PPO clips on the wrong side": Mutant(
        "core/ppo.py", [POLICY], "np.where(A > 0,", "np.where(A < 0,",
    ),
    "a failed line search keeps its last candidate": Mutant(
        "core/steps.py", [STEPS], 'Step(L.theta, "line search', 'Step(theta, "line search',
    ),
    "the line search ignores the KL divergence": Mutant(
        "core/steps.py", [STEPS], " and kl <= max_kl", "",
    ),
    "the step is scaled to half of δ": Mutant("core/steps.py", [STEPS], "2 * max_kl /", "max_kl /"),
    "the score uses the clipped action": Mutant(
        "sampling/rollout.py", [ROLLOUT],
        "    last_obs, terminated, infos =",
        "    actions = actions.clip(-1, 1) if actions.dtype.kind == 'f' else actions\n"
        "    last_obs, terminated, infos =",
    ),
    "seeds are derived by addition": Mutant(
        "sampling/random_streams.py", [ROLLOUT],
        "self.seed, spawn_key=spawn_key", "self.seed + sum(spawn_key)",
    ),
    "the normalizer is updated before the policy": Mutant(
        "sampling/sampler.py", [f"{ITERATION}::test_update_uses_the_sampling_policy"],
        "request.actor.normalize_batch(",
        "type(a := request.actor)(a.policy, a.theta, "
        "a.normalizer.merge_moments(*result.obs_moments), a.spaces).normalize_batch(",
    ),
    "the mean shift has the wrong sign": Mutant(
        "core/normalizer.py", [f"{ITERATION}::test_policy_is_invariant_to_the_running_mean"],
        "c += (new.mean - old.mean)", "c += (old.mean - new.mean)",
    ),
    "a setting is not passed to its component": Mutant(
        "training/builders.py", [SETTINGS], "center=config.center", "center=False",
    ),
}  # fmt: skip


def find_first_failure(test_path, mutant=None):
    """Return the id of the first test that fails in a copy of the project with `mutant` applied."""
    with TemporaryDirectory() as directory:
        for name in ("kfold_np", "tests"):
            shutil.copytree(ROOT / name, Path(directory, name), ignore=lambda *_: ["__pycache__"])
        shutil.copy(ROOT / "setup.cfg", directory)
        if mutant:
            source = Path(directory, "kfold_np", mutant.path)
            source.write_text(
                source.read_text("utf-8").replace(mutant.original, mutant.replacement), "utf-8"
            )
        command = [sys.executable, "-m", "pytest", "-x", "-q", "-n0", "--tb=line", test_path]
        env = os.environ | {"HYPOTHESIS_PROFILE": "no-shrinking", "COLUMNS": "300"}
        output = subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True)
    if output.returncode == 0:
        return None
    failure = re.search(r"^FAILED (\S+).*? - (.*)", output.stdout, re.MULTILINE)
    # An exception would show only that the mutant is invalid code, not that a test detects it.
    if not failure or not re.match(r"Assertion|assert|ExceptionGroup", failure[2]):
        raise SystemExit(f"{mutant}: expected a failed assertion, got:\n{output.stdout[-3000:]}")
    return failure[1]


def main(words):
    selected = {
        name: x for name, x in MUTANTS.items() if not words or any(w in name for w in words)
    }
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        test_paths = {path for mutant in selected.values() for path in mutant.test_paths}
        for failure in filter(None, pool.map(find_first_failure, test_paths)):
            raise SystemExit(f"{failure} fails without a mutation")
        futures = {
            name: [pool.submit(find_first_failure, path, mutant) for path in mutant.test_paths]
            for name, mutant in selected.items()
        }
        killed_count = 0
        for name in futures:
            failures = [future.result() for future in futures[name]]
            killed_count += all(failures)
            print(name, *(failure or "SURVIVED" for failure in failures), sep="\n    ", flush=True)
    print(f"\n{killed_count} of {len(futures)} mutants were killed.")
    return 0 if futures and killed_count == len(futures) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
