"""Resolving a plugin's name or object, once, into a factory for one of the protocols of `core`.

A `target` is the name of a built-in, an import path module:name, or a Python object. A factory
takes the current settings, because the schedules change some of them at every iteration.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from inspect import Signature
from typing import Any

from kfold_np.core.baselines import Baseline
from kfold_np.core.batch import Batch
from kfold_np.core.steps import StepRule
from kfold_np.errors import InputError
from kfold_np.plugins.builtin import build_builtin_baseline, build_builtin_rule
from kfold_np.plugins.regressor import RegressorBaseline, make_regressor_factory
from kfold_np.plugins.validation import ValidatedBaseline, call_validated_rule
from kfold_np.utils.imports import get_object_name, get_signature, import_object, is_import_path

type Factory[T] = Callable[[Mapping[str, Any]], T]
# A factory's arguments are the settings and `time_scale`, the divisor of the time input.
type BaselineFactory = Callable[[Mapping[str, Any], float], Baseline]
Kwargs = Mapping[str, Any] | None


def load_rule(
    target: Any, setting_names: Collection[str], kwargs: Kwargs = None
) -> Factory[StepRule]:
    if is_builtin(target):
        _reject_kwargs(kwargs, f"the built-in step rule {target}")
        return partial(build_builtin_rule, target)
    name = f"the step rule {get_plugin_name(target)}"
    bind = _make_binder(import_target(target), name, ["L", "rng"], setting_names, kwargs)
    return lambda settings: partial(call_validated_rule, bind(settings), name)


def load_advantage_function(
    target: Any, setting_names: Collection[str], kwargs: Kwargs = None
) -> Factory[Callable[[Batch], Any]]:
    name = f"the advantage function {get_plugin_name(target)}"
    return _make_binder(import_target(target), name, ["batch"], setting_names, kwargs)


def load_baseline(
    target: Any,
    setting_names: Collection[str],
    kwargs: Kwargs = None,
    store_training_data: bool = False,
) -> BaselineFactory:
    """Load `target`: a baseline, a regressor, or a class or function that returns either.

    `store_training_data` lets a regressor be refitted when a run resumes from a checkpoint.
    """
    if is_builtin(target):
        _reject_kwargs(kwargs, f"the built-in baseline {target}")
        return partial(build_builtin_baseline, target)
    name, target = f"the baseline {get_plugin_name(target)}", import_target(target)
    if not isinstance(target, type) and (_has_method(target, "fit") or not callable(target)):
        _reject_kwargs(kwargs, f"{name}, which is already constructed")
        target = partial(lambda instance: instance, target)
    bind = _make_binder(target, name, [], setting_names, kwargs)

    def build_baseline(settings: Mapping[str, Any], time_scale: float) -> Baseline:
        construct = bind(settings)
        try:
            baseline = construct()
        except (TypeError, ValueError) as error:
            raise InputError(f"cannot construct {name}: {error}") from error
        for method in ("fit", "predict"):
            if not _has_method(baseline, method):
                raise InputError(f"{name} has no method {method!r}: expected fit and predict")
        if not _has_method(baseline, "init"):
            make_regressor = make_regressor_factory(construct, baseline)
            baseline = RegressorBaseline(make_regressor, time_scale, store_training_data)
        return ValidatedBaseline(baseline, name)

    return build_baseline


def is_builtin(target: Any) -> bool:
    return isinstance(target, str) and not is_import_path(target)


def import_target(target: Any) -> Any:
    return import_object(target) if isinstance(target, str) else target


def get_plugin_name(target: Any) -> str:
    return target if isinstance(target, str) else get_object_name(target)


def _make_binder(
    function: Any,
    name: str,
    positional_names: Sequence[str],
    setting_names: Collection[str],
    kwargs: Kwargs,
) -> Factory[Any]:
    """Return a factory that binds `kwargs`, and the settings that `function` requires by name.

    The arguments `positional_names` are passed positionally, so `function` may rename them.
    """
    if not callable(function):
        raise InputError(f"{name} must be callable, got {type(function).__name__}")
    kwargs, signature = kwargs or {}, get_signature(function)
    try:
        given = signature.bind_partial(*positional_names, **kwargs).arguments
        required = [key for key in _get_required_names(signature) if key not in given]
        signature.bind(*positional_names, **dict.fromkeys(required), **kwargs)
    except TypeError as error:
        arguments = ", ".join([*positional_names, *(f"{key}=..." for key in kwargs)])
        raise InputError(f"cannot call {name} with ({arguments}): {error}") from None
    for key in required:
        if key not in setting_names:
            raise InputError(
                f"{name} requires the parameter {key!r}, which is not a setting: give it a "
                "default, or pass it with --algo-kwargs, --baseline-kwargs or --advantages-kwargs"
            )
    return lambda settings: partial(function, **{key: settings[key] for key in required}, **kwargs)


def _get_required_names(signature: Signature) -> list[str]:
    return [
        name
        for name, p in signature.parameters.items()
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]


def _has_method(instance: Any, name: str) -> bool:
    """Return whether `instance` or its class defines the method `name`.

    A scikit-learn meta-estimator may not expose `predict` on the instance until it is fitted.
    """
    return callable(getattr(instance, name, None)) or hasattr(type(instance), name)


def _reject_kwargs(kwargs: Kwargs, name: str) -> None:
    if kwargs:
        raise InputError(f"cannot pass the keyword arguments {dict(kwargs)} to {name}")
