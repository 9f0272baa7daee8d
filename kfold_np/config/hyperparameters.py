"""Every setting of a run, with its type, default, valid range and help text.

Each field is a keyword of `Config` and a flag of the command line. A default of None marked
"task-dependent" is resolved by task_defaults.py after the environment is created.
"""

from dataclasses import dataclass, fields
from typing import Any

from kfold_np.config.options import Option
from kfold_np.config.options import declare_option as option
from kfold_np.config.presets import PRESETS
from kfold_np.utils.parsing import make_choice_parser as choice
from kfold_np.utils.parsing import make_float_parser as real
from kfold_np.utils.parsing import make_integer_parser as integer
from kfold_np.utils.parsing import make_plugin_name_parser as plugin_name
from kfold_np.utils.parsing import parse_boolean as boolean
from kfold_np.utils.parsing import parse_json_object as json_object
from kfold_np.utils.parsing import parse_layer_sizes as layer_sizes
from kfold_np.utils.parsing import parse_text as text

BUILTIN_RULES = ("trpo", "tnpg", "vpg", "ppo")
BUILTIN_BASELINES = ("mlp", "linear", "constant", "none")
DEFAULT_STEPS = 1_000_000


# fmt: off
@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    env: str | None = option(None, text, section="environment",
        help="a Gymnasium id, or module:Id-v0")
    env_kwargs: dict[str, Any] | None = option(None, json_object,
        help="keyword arguments of the environment, as JSON")
    horizon: int | None = option(None, integer(1, 10**6),
        help="the maximum number of agent steps in an episode")
    action_masks: bool = option(True, boolean,
        help="sample only the actions that the environment's action mask allows")

    preset: str | None = option(None, choice(*PRESETS), section="algorithm",
        help=", ".join(PRESETS))
    K: int = option(4, integer(1, 1000),
        help="the number of folds; 1 uses the previous batch's baseline")
    method: str = option("parameters", choice("parameters", "gradients"),
        help="average the folds' parameters, or their gradients")
    shared_seeds: bool | None = option(None, boolean,
        help="the K folds replay the same environment seeds (task-dependent)")
    algo: str = option("trpo", plugin_name(*BUILTIN_RULES),
        help=f"the step rule: {', '.join(BUILTIN_RULES)}, or a plugin as module:name")
    algo_kwargs: dict[str, Any] | None = option(None, json_object,
        help="keyword arguments of a step rule plugin, as JSON")

    seed: int = option(0, integer(0, 2**63 - 1), section="sampling",
        help="the seed of every random stream")
    steps: int | None = option(None, integer(1, 10**11),
        help="the budget in environment steps; 1e6 without --iterations")
    iterations: int | None = option(None, integer(1, 10**7),
        help="the budget in policy updates")
    batch_size: int | None = option(None, integer(1, 10**7),
        help="the target number of steps in a batch (task-dependent)")
    min_episodes: int = option(1, integer(1, 10**5),
        help="the minimum number of episodes in a batch, if above K")

    gamma: float | None = option(None, real(0, 1), section="advantages",
        help="the discount factor γ (task-dependent)")
    discount_weighting: bool = option(False, boolean,
        help="weight step t by γ^t, as ∇J does")
    gae_lambda: float | None = option(1.0, real(0, 1), biased=True, nullable=True,
        help="GAE's λ, if below 1; none sets γ⁶ (biased)")
    bootstrap: bool = option(False, boolean, biased=True,
        help="add the baseline's value at a truncation (biased)")
    center: bool = option(False, boolean, biased=True,
        help="subtract the batch's mean advantage (biased)")
    whiten: bool = option(False, boolean, biased=True,
        help="center, and divide by the standard deviation (biased)")
    same_batch: bool = option(False, boolean, biased=True,
        help="with --K 1, fit the baseline on the batch itself (biased)")
    advantages: str | None = option(None, plugin_name(),
        help="a plugin as module:function, instead of cross-fitting")
    advantages_kwargs: dict[str, Any] | None = option(None, json_object,
        help="keyword arguments of an advantage plugin, as JSON")

    baseline: str = option("mlp", plugin_name(*BUILTIN_BASELINES), section="baseline",
        help=f"the value function: {', '.join(BUILTIN_BASELINES)}, or a plugin as module:name")
    baseline_kwargs: dict[str, Any] | None = option(None, json_object,
        help="keyword arguments of a baseline plugin, as JSON")
    baseline_hidden: tuple[int, ...] = option((32, 32), layer_sizes, used_by=("mlp",),
        help="the MLP baseline's hidden layer sizes")
    baseline_steps: int = option(10, integer(0, 10**5), used_by=("mlp",),
        help="the MLP baseline's Adam steps per fit")
    baseline_lr: float | None = option(None, real(0, 10, exclude_low=True), used_by=("mlp",),
        help="the MLP baseline's learning rate (task-dependent)")
    baseline_rate: float = option(0.5, real(0, 1, exclude_low=True), used_by=("mlp",),
        help="the fraction of a fit's change in the MLP baseline's weights that is kept")
    baseline_minibatch: int | None = option(500, integer(1, 10**7), used_by=("mlp",),
        nullable=True, help="the MLP baseline's rows per Adam step; none for all")

    policy_hidden: tuple[int, ...] = option((100, 50, 25), layer_sizes, section="policy",
        help="the policy's hidden layer sizes; the first two apply tanh")
    log_std: float | None = option(None, real(-10, 5),
        help="a Gaussian policy's initial log σ (task-dependent)")
    action_scale: float | None = option(None, real(0, 1, exclude_low=True),
        help="the fraction of the action bounds that the policy's [-1, 1] spans (task-dependent)")
    init_from: str | None = option(None, text,
        help="initialize the policy from this run or checkpoint")

    max_kl: float | None = option(None, real(0, 10, exclude_low=True), section="step",
        annealed=True, used_by=("trpo", "tnpg", "vpg"),
        help="δ, the limit on a step's KL divergence (task-dependent)")
    match_kl: bool = option(False, boolean,
        help="rescale the final step so that its KL divergence is δ")
    damping: float | None = option(None, real(0, 1e6), used_by=("trpo", "tnpg"),
        help="added to the Fisher matrix's diagonal (task-dependent)")
    cg_iterations: int = option(10, integer(1, 1000), used_by=("trpo", "tnpg"),
        help="conjugate gradient iterations")
    cg_stride: int = option(4, integer(1, 1000), used_by=("trpo", "tnpg"),
        help="conjugate gradient estimates the Fisher matrix from one random state in N")
    vpg_lr: float | None = option(None, real(0, 1e6, exclude_low=True), annealed=True,
        used_by=("vpg",), help="a fixed learning rate for VPG, instead of δ")
    ppo_lr: float = option(1e-3, real(0, 10, exclude_low=True), annealed=True, used_by=("ppo",),
        help="the learning rate of PPO's Adam")

    anneal_to: float = option(0.1, real(0, 1, exclude_low=True), section="schedules",
        help="δ and the policy's learning rate decay linearly to this fraction")
    anneal_steps: int = option(10**6, integer(1, 10**11),
        help="the number of steps over which they decay")
    narrow_to: float | None = option(None, real(0, 1, exclude_low=True),
        help="σ decays by this factor over the second half of those steps (task-dependent)")
    std_rate: float = option(1.0, real(0, 1),
        help="the fraction of a step's change in log σ that is applied")

    dtype: str = option("float32", choice("float32", "float64"), section="execution and output",
        help="float32 or float64")
    backend: str = option("auto", choice("auto", "gymnasium"),
        help="auto, or gymnasium to disable the batched MuJoCo backend")
    num_envs: int | None = option(None, integer(1, 4096),
        help="environment instances, distributed over the workers; 1 for a user's environment")
    workers: int | None = option(None, integer(1, 256),
        help="the number of cores to use, if not all")
    keep_every: int | None = option(None, integer(1, 10**7),
        help="also keep every Nth checkpoint")
    tensorboard: bool = option(False, boolean,
        help="also write TensorBoard event files")
    out: str | None = option(None, text,
        help="the run directory, if not a new one under runs/")
# fmt: on


OPTIONS: dict[str, Option] = {
    field.name: field.metadata["option"] for field in fields(Hyperparameters)
}
DEFAULTS = {name: declaration.default for name, declaration in OPTIONS.items()}
