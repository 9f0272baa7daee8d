"""Iteration 0: the initial policy, and a pilot batch for length and observation statistics."""

from dataclasses import replace

from kfold_np.core.batch_sizing import MAX_EPISODE_COUNT_GROWTH, LengthHistory
from kfold_np.core.crossfit import EarlierBatches
from kfold_np.core.normalizer import Normalizer
from kfold_np.envs.space_serialization import check_spaces_match
from kfold_np.numerics.mlp import MLP
from kfold_np.sampling.actor import Actor, build_policy
from kfold_np.sampling.random_streams import RandomKey, RandomStream
from kfold_np.sampling.rollout import RolloutRequest
from kfold_np.storage.checkpoint import Checkpoint
from kfold_np.training.builders import init_baseline_states
from kfold_np.training.input_files import load_source_actor
from kfold_np.training.learner import Learner


def create_initial_checkpoint(learner: Learner) -> Checkpoint:
    """Return the checkpoint of iteration 0, from a pilot batch without a policy update.

    The pilot's episode count doubles until its step count is at least a quarter of the batch size.
    """
    config = learner.config
    actor = (
        _load_initial_actor(learner, config.init_from)
        if config.init_from
        else _create_actor(learner)
    )
    states, normalizer = init_baseline_states(learner), actor.normalizer
    key, episode_count, step_count = RandomKey(config.seed, RandomStream.SAMPLE, 0), 0, 0
    lengths, reward_sum = set(), 0.0
    while MAX_EPISODE_COUNT_GROWTH * step_count < config.batch_size:
        indices = range(episode_count, max(2 * episode_count, 1))
        rollouts = learner.sampler.sample_batch(RolloutRequest(actor, key, indices))
        episode_count, step_count = indices.stop, step_count + len(rollouts.batch.obs)
        lengths.update(rollouts.batch.lengths.tolist())
        reward_sum += rollouts.batch.rewards.sum()
        normalizer = normalizer.merge_moments(*rollouts.obs_moments)
    if not config.init_from:
        actor = replace(actor, normalizer=normalizer)
    mean_length = step_count / episode_count
    history = LengthHistory(episode_count, mean_length, mean_length)
    earlier = EarlierBatches(lengths.pop() if len(lengths) == 1 else 0, reward_sum / step_count)
    return Checkpoint(0, step_count, history, actor, states, earlier)


def _create_actor(learner: Learner) -> Actor:
    config, spaces = learner.config, learner.task.spaces
    sizes = (spaces.obs_size, *config.policy_hidden, spaces.output_size)
    net = MLP(sizes, tanh_layer_count=min(2, len(config.policy_hidden)))
    policy = build_policy(spaces, net, config.log_std or 0.0)
    rng = RandomKey(config.seed, RandomStream.INIT, 0).make_rng()
    theta = policy.init_parameters(rng)
    if config.algo == "vpg" and config.vpg_lr is None:
        # The vanilla gradient barely updates hidden layers, so initial features must be diverse.
        # With zero biases every feature is an odd function of s, and Pendulum requires an even one.
        W, biases, _ = net.split_layers(theta)[0]
        W[:], biases[:] = 2 * W, rng.standard_normal(len(biases))
    normalizer = Normalizer.create_identity(spaces.obs_size)
    return Actor(policy, theta.astype(config.dtype), normalizer, spaces, config.action_masks)


def _load_initial_actor(learner: Learner, init_from: str) -> Actor:
    config, spaces, source = learner.config, learner.task.spaces, load_source_actor(init_from)
    check_spaces_match(spaces, source.spaces, init_from)
    theta = source.theta.astype(config.dtype)
    if config.log_std is not None:
        theta[source.policy.net.parameter_count :] = config.log_std
    return replace(source, theta=theta, spaces=spaces, uses_action_masks=config.action_masks)
