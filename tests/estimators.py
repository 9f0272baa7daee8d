"""Advantage estimators with their verdicts at γ = 1, each derived in its docstring.

ψ is a step's score and G its return-to-go. Most verdicts follow from one fact: E[b ψ] = 0 if b is
determined before the action is sampled, and in general not otherwise.
"""

import numpy as np

from kfold_np.core.returns import compute_gae, returns_to_go

EXPECTED_VERDICTS = {}  # Maps each estimator's name to (expected verdict, batch size N).


def expect_verdict(verdict, N=2):
    def register_estimator(function):
        EXPECTED_VERDICTS[function.__name__] = verdict, N
        return function

    return register_estimator


def repeat_per_step(batch, per_trajectory):
    return np.repeat(per_trajectory, batch.lengths)


def get_trajectory_indices(batch):
    return repeat_per_step(batch, np.arange(batch.N))


def predict_values(obs):
    """Return the predictions of a fixed, approximate value function."""
    return 3.3 - 1.7 * obs.argmax(1)


class StateMeans:
    """A regressor that predicts the mean target of each one-hot state."""

    def fit(self, X, y):
        self.means = y @ X[:, :-1] / np.maximum(X[:, :-1].sum(0), 1)

    def predict(self, X):
        return X[:, :-1] @ self.means


@expect_verdict("unbiased")
def compute_returns_to_go(batch):
    """The weights G are unbiased by the policy gradient theorem."""
    return returns_to_go(batch.rewards, batch.lengths, 1.0)


@expect_verdict("unbiased")
def compute_total_returns(batch):
    """The total return adds rewards before step t to G, which are independent of action t."""
    return repeat_per_step(batch, batch.total_rewards())


@expect_verdict("unbiased")
def rloo(batch):
    """The baseline of trajectory i is the mean of Rⱼ for j ≠ i, which is independent of i."""
    R = batch.total_rewards()
    return repeat_per_step(batch, R - (R.sum() - R) / (batch.N - 1))


@expect_verdict("unbiased", N=3)
def subtract_running_mean(batch):
    """The baseline of trajectory i uses only trajectories j < i, so it is order-dependent."""
    R = batch.total_rewards()
    return repeat_per_step(batch, R - (R.cumsum() - R) / np.maximum(np.arange(batch.N), 1))


@expect_verdict("unbiased")
def subtract_paired_return(batch):
    """Each trajectory is the baseline of the other in its pair. N must be even."""
    R = batch.total_rewards()
    return repeat_per_step(batch, R - R.reshape(-1, 2)[:, ::-1].ravel())


@expect_verdict("unbiased")
def subtract_median_of_other_fold(batch):
    """The baseline is the other fold's median return, which is independent of trajectory i."""
    G, fold = compute_returns_to_go(batch), get_trajectory_indices(batch) % 2
    return G - np.array([np.median(G[fold != k]) for k in range(2)])[fold]


@expect_verdict("unbiased")
def subtract_other_returns_at_time_step(batch):
    """The baseline is the other trajectories' mean G at the same t, or 0. The result is a list."""
    G, t = compute_returns_to_go(batch), batch.t
    total, count = np.bincount(t, G)[t] - G, np.bincount(t)[t] - 1
    return (G - np.where(count > 0, total / count, 0)).tolist()


@expect_verdict("unbiased")
def subtract_previous_action(batch):
    """The baseline is action t − 1, which is determined before action t."""
    return compute_returns_to_go(batch) - np.where(batch.t > 0, np.roll(batch.actions, 1), 0)


@expect_verdict("unbiased")
def weight_by_trajectory_index(batch):
    """The trajectories' weights are constants with a mean of 1."""
    return compute_returns_to_go(batch) * 2 * (get_trajectory_indices(batch) + 1) / (batch.N + 1)


@expect_verdict("unbiased")
def compute_float32_gae(batch, *, gamma):
    """With λ = 1 the TD errors telescope to G − V, up to rounding error."""
    r, V = batch.rewards.astype("float32"), predict_values(batch.obs).astype("float32")
    A, is_last = np.zeros_like(r), batch.t == repeat_per_step(batch, batch.lengths - 1)
    for i in reversed(range(len(r))):
        next_return = 0 if is_last[i] else V[i + 1] + A[i + 1]
        A[i] = r[i] + np.float32(gamma) * next_return - V[i]
    return A * gamma**batch.t


@expect_verdict("unbiased")
def sum_across_episode_boundaries(batch, *, gamma):
    """Later episodes' returns are independent of action t. If γ < 1, their discount is not."""
    return returns_to_go(batch.rewards, np.array([len(batch.t)]), gamma)


@expect_verdict("scaled")
def subtract_group_mean(batch):
    """Rᵢ − mean(R) is (N − 1)/N times RLOO."""
    return compute_total_returns(batch) - batch.total_rewards().mean()


@expect_verdict("scaled")
def divide_by_other_return(batch):
    """The divisor is independent of trajectory i, and its mean differs between MDPs."""
    R = batch.total_rewards()
    return compute_returns_to_go(batch) / repeat_per_step(batch, 1 + np.abs(np.roll(R, 1)))


@expect_verdict("scaled")
def drop_last_trajectory(batch):
    """N − 1 terms are divided by N."""
    return compute_returns_to_go(batch) * (get_trajectory_indices(batch) < batch.N - 1)


@expect_verdict("scaled")
def add_epsilon_to_divisor(batch):
    """The expected gradient is scaled by N/(N + 0.001)."""
    return rloo(batch) * batch.N / (batch.N + 1e-3)


@expect_verdict("biased")
def return_zeros(batch):
    """The expected gradient is scaled by 0, which is not a positive factor."""
    return np.zeros(len(batch.t))


@expect_verdict("biased")
def negate_advantages(batch):
    """The expected gradient is scaled by −1, which is not a positive factor."""
    return -rloo(batch)


@expect_verdict("biased")
def grpo(batch):
    """At N = 2 the advantage is sign(R₁ − R₂), so the objective is P(R₁ > R₂)."""
    return subtract_group_mean(batch) / (batch.total_rewards().std() + 1e-8)


@expect_verdict("biased")
def divide_by_step_count(batch):
    """The divisor, the batch's step count, depends on the actions of trajectory i."""
    return rloo(batch) * batch.N / len(batch.t)


@expect_verdict("biased")
def divide_other_returns_by_step_count(batch):
    """The baseline's numerator excludes trajectory i, but its denominator includes it."""
    G, index = compute_returns_to_go(batch), get_trajectory_indices(batch)
    return G - (G.sum() - np.bincount(index, G))[index] / len(G)


@expect_verdict("biased", N=3)
def subtract_group_median(batch):
    """The median equals the mean at N = 2, and is nonlinear in Rᵢ for N ≥ 3."""
    return compute_total_returns(batch) - np.median(batch.total_rewards())


@expect_verdict("biased", N=3)
def subtract_next_lower_return(batch):
    """The baseline is another trajectory's return, but its index depends on Rᵢ."""
    R = batch.total_rewards()
    order = R.argsort()
    return repeat_per_step(batch, R - R[np.roll(order, 1)][order.argsort()])


@expect_verdict("biased")
def subtract_action(batch):
    """The baseline depends on the action, with a coefficient of only 0.001."""
    return compute_returns_to_go(batch) - 1e-3 * batch.actions


@expect_verdict("biased")
def subtract_next_value(batch):
    """The critic's values are shifted by one step."""
    next_values = np.where(np.roll(batch.t, -1) > 0, np.roll(predict_values(batch.obs), -1), 0)
    return compute_returns_to_go(batch) - next_values


@expect_verdict("biased")
def subtract_relative_time(batch):
    """t/T depends on the length T."""
    return compute_returns_to_go(batch) - batch.t / repeat_per_step(batch, batch.lengths)


@expect_verdict("biased")
def drop_truncated_episodes(batch):
    """Whether an episode terminates depends on its actions."""
    return rloo(batch) * repeat_per_step(batch, batch.terminated)


@expect_verdict("biased")
def bootstrap_at_truncation(batch):
    """Bootstrapping adds ∇E[V(final state)] over the truncated episodes to the gradient."""
    final_values = predict_values(batch.last_obs) * ~batch.terminated
    return compute_returns_to_go(batch) + repeat_per_step(batch, final_values)


@expect_verdict("biased")
def compute_gae_with_lambda_below_one(batch):
    """With λ < 1, the later values V do not cancel in the sum of TD errors."""
    V = predict_values(batch.obs)
    return compute_gae(batch.rewards, V, np.zeros(batch.N), batch.lengths, 1.0, 0.9999)


@expect_verdict("biased")
def clip_at_large_bound(batch):
    """Clipping at ±1e5 scales the advantages by an action-dependent factor."""
    return np.clip(rloo(batch), -1e5, 1e5)


@expect_verdict("biased")
def zero_small_advantages(batch):
    """The threshold sets nonzero advantages to 0 in MDPs with near-zero rewards."""
    A = rloo(batch)
    return A * (np.abs(A) > 5e-6)


@expect_verdict("biased")
def truncate_returns_at_256_steps(batch):
    """The return omits rewards beyond 256 steps, which also depend on the action."""
    G, i = compute_returns_to_go(batch), np.arange(len(batch.t))
    has_later_steps = batch.t + 256 < repeat_per_step(batch, batch.lengths)
    return G - np.where(has_later_steps, G[(i + 256) % len(G)], 0)


@expect_verdict("biased")
def mask_long_responses(batch):
    """Whether a response exceeds 2,048 tokens depends on its actions."""
    return rloo(batch) * repeat_per_step(batch, batch.lengths <= 2048)


@expect_verdict("biased")
def mask_steps_after_64(batch):
    """The gradient omits the terms of the steps after the first 64."""
    return compute_returns_to_go(batch) * (batch.t < 64)


@expect_verdict("biased", N=8)
def drop_outliers(batch):
    """A z-score is at most √(N − 1), so the threshold 2.5 is exceeded only if N ≥ 8."""
    R = batch.total_rewards()
    return rloo(batch) * repeat_per_step(batch, np.abs(R - R.mean()) <= 2.5 * R.std() + 1e-9)
