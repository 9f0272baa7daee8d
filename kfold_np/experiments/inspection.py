"""Finding the identity of each requested run, by opening its environment in a subprocess."""

from collections import defaultdict
from typing import NamedTuple

from kfold_np.config.settings import Config
from kfold_np.envs.task import create_task, open_instances
from kfold_np.errors import InputError, RunError
from kfold_np.experiments.executors import Executor
from kfold_np.storage.identity import FINGERPRINT_INPUTS, RunIdentity, compute_identity
from kfold_np.training.components import UserComponents
from kfold_np.training.input_files import (
    hash_source_policy,
    inherit_policy_settings,
    stat_env_paths,
)
from kfold_np.training.learner import get_task_properties, resolve_for_task
from kfold_np.training.record import compute_digests, describe_environment, make_record
from kfold_np.utils.parsing import format_value

# The settings that `create_task` and `get_task_properties` depend on.
TASK_SETTINGS = ("env", "env_kwargs", "horizon", "action_masks", "action_scale")


class RunRequest(NamedTuple):
    config: Config  # Unresolved, so that the run records which defaults it resolves.
    identity: RunIdentity | None = None
    error: str = ""  # The error message, if `identity` is None.
    is_builtin: bool = False
    has_random_constructor: bool = False  # Whether each instance has a different fingerprint.


def inspect_runs(configs: list[Config], executor: Executor) -> list[RunRequest]:
    """Return a request for each config, in order. Each distinct task is inspected separately."""
    requests: dict[int, RunRequest] = {}
    tasks: dict[str, dict[int, tuple[Config, dict[str, str]]]] = defaultdict(dict)
    for index, config in enumerate(configs):
        try:  # The client reads `init_from`, because a cluster's workers may not have it.
            prepared = inherit_policy_settings(config)
            digests = {"init_from": hash_source_policy(x)} if (x := config.init_from) else {}
        except InputError as error:
            requests[index] = RunRequest(config, error=str(error))
            continue
        task_key = format_value([getattr(prepared, name) for name in TASK_SETTINGS])
        tasks[task_key][index] = prepared, digests
    for runs in tasks.values():
        for index, request in zip(runs, _inspect_task(list(runs.values()), executor)):
            requests[index] = request._replace(
                config=configs[index].with_settings(env=request.config.env)
            )
    return [requests[index] for index in range(len(configs))]


def _inspect_task(
    runs: list[tuple[Config, dict[str, str]]], executor: Executor
) -> list[RunRequest]:
    """Identify `runs`. A second environment instance distinguishes randomness from an edit."""
    try:
        requests: list[RunRequest] = executor.call(_identify_runs, runs)
        index = next((i for i, x in enumerate(requests) if x.identity and not x.is_builtin), None)
        if index is None:
            return requests
        first, second = requests[index], executor.call(_identify_runs, [runs[index]])[0]
    except (InputError, RunError) as error:
        executor.check_connection()
        return [RunRequest(config, error=str(error)) for config, _ in runs]
    if not FINGERPRINT_INPUTS & second.identity.find_differences(first.identity):
        return requests
    return [
        x._replace(
            identity=x.identity and x.identity.drop_fingerprint(), has_random_constructor=True
        )
        for x in requests
    ]


def _identify_runs(runs: list[tuple[Config, dict[str, str]]]) -> list[RunRequest]:
    """Resolve the configs of `runs`, which share one task, as `train` does, in the subprocess."""
    first, no_objects, requests = runs[0][0], UserComponents(), []
    source, env_kwargs, initial_stats = (
        str(first.env),
        first.env_kwargs or {},
        stat_env_paths(first),
    )
    with open_instances(source, env_kwargs) as envs:
        task = create_task(source, env_kwargs, envs[0], first.horizon, first.action_masks)
        properties = get_task_properties(first, task, envs[0])
        environment = describe_environment(first, task, initial_stats)
    for config, digests in runs:
        try:
            plugin_digests = compute_digests(config.with_settings(init_from=None), no_objects)
        except InputError as error:
            requests.append(RunRequest(config, error=str(error)))
            continue
        resolved = resolve_for_task(config, no_objects, task, properties)
        record = make_record(config, resolved, environment, digests | plugin_digests)
        identity = compute_identity(resolved, record)
        requests.append(RunRequest(resolved, identity, is_builtin=task.is_builtin))
    return requests
