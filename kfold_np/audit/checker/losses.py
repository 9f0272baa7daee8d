"""`check_loss`: the exact expectation of a training loss's gradient, over padded sequences."""

from dataclasses import replace
from functools import partial

import numpy as np

from kfold_np.audit.checker.benchmark_mdps import LOSS_BENCHMARKS, Benchmark, binarize_rewards
from kfold_np.audit.checker.estimators import tabulate_trajectories
from kfold_np.audit.checker.expectation import Problem
from kfold_np.audit.checker.frameworks import Loss, LossGradient, differentiate_loss
from kfold_np.audit.checker.prompts import (
    DEFAULT_TARGET,
    LossBatch,
    Objective,
    SequenceTable,
    build_sequence_table,
    compute_targets,
)
from kfold_np.audit.checker.result import REFERENCE_TARGET, CheckResult
from kfold_np.audit.checker.runner import CheckRunner
from kfold_np.audit.mdp import make_mdp
from kfold_np.errors import InputError
from kfold_np.numerics import Array
from kfold_np.utils.parsing import (
    make_float_parser,
    make_integer_parser,
    parse_boolean,
    parse_value,
)

GROUP_SIZES = (2, 4, 8, 16, 64)
MAX_BATCH_COUNT = 1100
# At N = 64, most batches are skipped because of their negligible probability.
MAX_LARGE_GROUP_BATCH_COUNT = 65**2
parse_coefficient = make_float_parser(0, 1e6)


def check_loss(
    f: Loss,
    framework: str = "torch",
    group_size: int | None = None,
    kl_coefficient: float = 0.0,
    entropy_coefficient: float = 0.0,
    temperature: float = 1.0,
    off_policy: bool = False,
    top_k: int | None = None,
    bootstrap: bool = False,
    binary_rewards: bool = False,
    *,
    target: str | None = None,
    reference_loss: Loss | None = None,
) -> CheckResult:
    """Check whether E ∇loss = −∇J: `assert check_loss(f)`.

    J is the mean over prompts of E Σₜ (rₜ − β log(π/π_ref) − α log π).

    Args:
        f: maps a `LossBatch` to a scalar loss, a mean over its sequences. If it has a parameter
            `rng`, a NumPy generator is passed.
        framework: "torch" or "jax", or "numpy" for an f that returns ∂loss/∂logits.
        group_size: the number of sequences for each prompt. The default is several sizes up to 64.
        kl_coefficient: the weight β of the KL penalty.
        entropy_coefficient: the weight α of the entropy bonus.
        temperature: π and π_ref are the softmax of their logits divided by `temperature`.
        off_policy: whether a policy other than π sampled the sequences.
        top_k: restricts π to its k most probable tokens. π_ref is not restricted.
        bootstrap: whether J includes the critic's final value at a truncation.
        binary_rewards: restricts the problems to a final reward of 0 or 1.
        target: a variant of J to check against, such as "per-token KL".
        reference_loss: another loss, whose expected gradient replaces −∇J.
    """
    objective = Objective(
        parse_value("kl_coefficient", parse_coefficient, kl_coefficient),
        parse_value("entropy_coefficient", parse_coefficient, entropy_coefficient),
        parse_value("temperature", make_float_parser(0.01, 100), temperature),
        parse_value("off_policy", parse_boolean, off_policy),
        None if top_k is None else parse_value("top_k", make_integer_parser(2, 200), top_k),
        parse_value("bootstrap", parse_boolean, bootstrap),
    )
    sizes: tuple[int, ...] = GROUP_SIZES
    if group_size is not None:
        sizes = (parse_value("group_size", make_integer_parser(1, 64), group_size),)
    gradient = differentiate_loss(f, framework)
    tables = dict(_build_problem(gradient, x, objective, binary_rewards) for x in LOSS_BENCHMARKS)
    problems = list(tables)
    if reference_loss is None:
        runner = CheckRunner([f], problems, [_parse_target(target, list(problems[0].targets))])
        return _suggest_target(runner.run_check(sizes))
    if target is not None:
        raise InputError(f"pass either target or reference_loss, got both, with target={target!r}")
    reference = differentiate_loss(reference_loss, framework)
    runner = CheckRunner([f, reference_loss], problems, [REFERENCE_TARGET])
    runner.references = {x: partial(_compute_gradients, tables[x], reference) for x in problems}
    return runner.run_check(sizes)


def _build_problem(
    gradient: LossGradient, benchmark: Benchmark, objective: Objective, binary_rewards: bool
) -> tuple[Problem, SequenceTable]:
    prompts = [binarize_rewards(x) if binary_rewards else x for x in benchmark.mdps]
    table = build_sequence_table([make_mdp(fields) for fields in prompts], objective)
    is_largest = benchmark.max_size == GROUP_SIZES[-1]
    problem = Problem(
        name=benchmark.name,
        groups=[group.p for group in table.groups],
        compute_gradients=partial(_compute_gradients, table, gradient),
        targets=compute_targets(table, objective),
        max_size=benchmark.max_size,
        max_batch_count=MAX_LARGE_GROUP_BATCH_COUNT if is_largest else MAX_BATCH_COUNT,
        max_length=table.states.shape[1],
        can_rotate=True,
        fields={"prompts": prompts},
        trajectory_table=tabulate_trajectories(table.groups),
    )
    return problem, table


def _compute_gradients(table: SequenceTable, gradient: LossGradient, batches: Array) -> Array:
    """Return −∇loss with respect to the parameters of `table`, for each row of `batches`."""
    return -np.array(
        [
            table.accumulate_gradient(row, gradient(LossBatch(*(x[row] for x in table.sequences))))
            for row in batches
        ]
    )


def _parse_target(target: str | None, names: list[str]) -> str:
    variants = {_get_variant(name): name for name in names}
    if (variant := _get_variant(str(target or DEFAULT_TARGET))) not in variants:
        raise InputError(
            f"with these coefficients, target must be in {[*variants]}, got {target!r}"
        )
    return variants[variant]


def _get_variant(target: str) -> str:
    return target.removeprefix(f"{DEFAULT_TARGET} with ")


def _suggest_target(result: CheckResult) -> CheckResult:
    if result.other_target is None:
        return result
    note = f'If that is the intended objective, pass target="{_get_variant(result.other_target)}".'
    return replace(result, notes=[note, *result.notes])
