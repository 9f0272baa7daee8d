"""`audit_run`: the bias and variance of gradients at a trained policy, measured by sampling."""

import os
from typing import Any

import numpy as np

from kfold_np.api.run import Run, load
from kfold_np.audit.comparison import compare_conditions
from kfold_np.audit.measured_settings import build_audit_config, reject_ignored_settings
from kfold_np.audit.moments import ProgressCallback, ignore_progress
from kfold_np.config.settings import Config, Settings, parse_setting
from kfold_np.core.steps import StepRule
from kfold_np.envs.factory import EnvFactory
from kfold_np.errors import InputError
from kfold_np.plugins.loading import get_plugin_name
from kfold_np.storage.config_file import get_requested_settings
from kfold_np.training.components import UserComponents
from kfold_np.training.learner import open_learner
from kfold_np.training.record import require_components
from kfold_np.utils.parsing import make_integer_parser, parse_value

MEMORIZING_BASELINE = "kfold_np.audit.nearest_neighbor:NearestNeighbor"


def audit_run(
    run: Run | str | os.PathLike[str],
    env: EnvFactory | None = None,
    baseline: Any = None,
    rule: StepRule | None = None,
    *,
    batches: int | None = None,
    on_progress: ProgressCallback = ignore_progress,
    **settings: Any,
) -> dict[str, Any]:
    """Return the output of `audit RUN --json`. Python objects and `settings` override `run`.

    If `max_kl` is a sequence, the key "audits" has one audit for each step size, first with the
    run's baseline or `baseline`, and then with a memorizing baseline.
    """
    run = run if isinstance(run, Run) else load(run)
    if batches is not None:
        batches = parse_value("--batches", make_integer_parser(4, 10_000), batches)
    components = UserComponents(env, baseline, rule)
    _check_components(run, components)
    if isinstance(baseline, str):
        components, settings = components._replace(baseline=None), settings | {"baseline": baseline}
    if isinstance(settings.get("max_kl"), list | tuple | np.ndarray):
        return _audit_step_sizes(run, components, settings, batches, on_progress)
    return _run_audit(run, _get_config(run, components, settings), components, batches, on_progress)


def _check_components(run: Run, components: UserComponents) -> None:
    expected, given = list(run.record["python_objects"]), list(components.to_dict())
    if run.config.advantages or "advantages" in expected:
        raise InputError(
            "this audit compares baselines, and the run's advantage function uses none: "
            "check that function with audit --estimator module:function"
        )
    if not set(expected) <= set(given):
        require_components(expected, given, "audit_run")


def _get_config(run: Run, components: UserComponents, changes: Settings) -> Config:
    # Defaults that depend on K or the method are resolved again for the audit's settings.
    requested = get_requested_settings(run.config, run.record)
    stored = run.config.to_dict() | {name: requested[name] for name in ("max_kl", "shared_seeds")}
    config = build_audit_config(stored, changes)
    reject_ignored_settings(changes, config, components.to_dict())
    return config


def _run_audit(
    run: Run,
    config: Config,
    components: UserComponents,
    batch_count: int | None,
    on_progress: ProgressCallback,
) -> dict[str, Any]:
    with open_learner(config, components) as learner:
        return {
            "env": learner.config.env,
            "iteration": run.checkpoint.iteration,
            **compare_conditions(learner, run.checkpoint, batch_count, on_progress),
            "measured_by_row": run.measured_by["iteration"] if run.measured_by else None,
        }


def _audit_step_sizes(
    run: Run,
    components: UserComponents,
    settings: Settings,
    batch_count: int | None,
    on_progress: ProgressCallback,
) -> dict[str, Any]:
    """Run one audit for each baseline and each value of settings["max_kl"], on the same seeds."""
    step_sizes = {parse_setting("max_kl", x) for x in settings["max_kl"]}
    if not step_sizes or None in step_sizes:
        raise InputError(f"--max-kl must be one or more numbers, got {settings['max_kl']!r:.60}")
    configs = [_get_config(run, components, settings | {"max_kl": x}) for x in sorted(step_sizes)]
    jobs = [(config, components) for config in configs]
    if configs[0].baseline != MEMORIZING_BASELINE:
        changes = {"baseline": MEMORIZING_BASELINE, "baseline_kwargs": None}
        jobs += [(x.with_settings(**changes), components._replace(baseline=None)) for x in configs]
    audits: list[dict[str, Any]] = []
    for config, objects in jobs:
        audit = _run_audit(
            run, config, objects, batch_count, lambda x: on_progress((len(audits) + x) / len(jobs))
        )
        baseline = config.baseline if objects.baseline is None else objects.baseline
        audits.append({"baseline": get_plugin_name(baseline), "max_kl": config.max_kl} | audit)
    return {"audits": audits}
