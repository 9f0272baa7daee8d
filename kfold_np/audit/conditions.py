"""The advantage estimators that a measured audit compares, with separate baseline states."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from kfold_np.config.settings import ResolvedConfig
from kfold_np.core.baselines import BaselineState
from kfold_np.core.batch import Batch
from kfold_np.core.crossfit import AdvantageEstimate, AdvantageEstimator, EarlierBatches
from kfold_np.core.simple_baselines import NoBaseline
from kfold_np.sampling.random_streams import RandomKey

type BatchesByGroupSize = Mapping[int, Batch]


class Condition(NamedTuple):
    estimator: AdvantageEstimator
    states: list[BaselineState]
    group_size: int = 1  # The number of episodes that share an environment seed in its batches.

    def estimate_advantages(self, batches: BatchesByGroupSize) -> AdvantageEstimate:
        return self.estimator.cross_fit(self.states, batches[self.group_size])

    def fit_baselines(self, batches: BatchesByGroupSize) -> Condition:
        """Return this condition with its baselines fitted on `batches`, as in training."""
        estimate, earlier = self.estimate_advantages(batches), self.estimator.earlier
        if self.group_size > 1:  # At K = 2, ρ can be estimated only from the previous batch.
            earlier = earlier._replace(seed_correlation=estimate.seed_correlation)
        return Condition(replace(self.estimator, earlier=earlier), estimate.states, self.group_size)


def build_conditions(
    estimator: AdvantageEstimator, obs_size: int, key: RandomKey
) -> dict[str, Condition]:
    """Return unfitted variants of a run's `estimator`, by their JSON keys."""
    lagged = replace(estimator, K=1, same_batch=False)

    def build_condition(variant: AdvantageEstimator, group_size: int = 1) -> Condition:
        # All conditions share initial weights, so that they differ only in the fitting method.
        states = [variant.baseline.init(obs_size, key.make_rng(k)) for k in range(variant.K)]
        return Condition(variant, states, group_size)

    unbiased, group_size = remove_bias_options(lagged), get_shared_group_size(estimator.K)
    fold_counts = sorted({2, 4, 8, estimator.K} - {1})
    return {
        "no-baseline": build_condition(
            replace(unbiased, baseline=NoBaseline(), earlier=EarlierBatches())
        ),
        "lagged": build_condition(lagged),
        "lagged-centered": build_condition(replace(lagged, center=True)),
        "same-batch": build_condition(replace(lagged, same_batch=True)),
        **{f"K={K}": build_condition(replace(lagged, K=K)) for K in fold_counts},
        "shared-seeds": build_condition(replace(lagged, K=group_size), group_size),
    }


def get_shared_group_size(K: int) -> int:
    """Return the group size, which is also the number of folds, of the condition shared-seeds."""
    return K if K > 1 else 4


def remove_bias_options(estimator: AdvantageEstimator) -> AdvantageEstimator:
    return replace(
        estimator, gae_lambda=1.0, bootstrap=False, center=False, whiten=False, same_batch=False
    )


def get_condition_name(config: ResolvedConfig) -> str:
    """Return the key of the condition that estimates advantages as training with `config` does."""
    if config.K > 1:
        return "shared-seeds" if config.shared_seeds else f"K={config.K}"
    return "same-batch" if config.same_batch else "lagged"
