import os
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
import pytest
from helpers import IMPORT_PATH
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

from kfold_np.training.object_digest import compute_object_digest


@dataclass
class Scaler:
    factor: float
    call_count: int = 0
    arguments: list = field(default_factory=list)

    def __call__(self, x):
        self.call_count += 1
        self.arguments.append(x)
        return self.factor * x


def define_function(source, **global_variables):
    return eval(source, global_variables)


def define_class(value):
    class Parameterized:
        attribute = value

    return Parameterized


# Each constructor returns a new object parameterized by `x`.
CONSTRUCTORS = {
    "partial keyword": lambda x: partial(round, ndigits=x),
    "partial argument": lambda x: partial(max, {"a": [x], "b": {"c", "d", "e"}}),
    "closure": lambda x: lambda: x,
    "cached": lambda x: cache(lambda: x),
    "default": lambda x: lambda y=x: y,
    "constant": lambda x: define_function(f"lambda y: y in {{'a', 'b', '{x}'}}"),
    "global": lambda x: define_function("lambda: g()", g=define_function("lambda: x", x=x)),
    "array": lambda x: partial(np.dot, np.insert(np.zeros(5000), 2500, x)),
    "instance": Scaler,
    "method": lambda x: Scaler(x).__call__,
    "class": define_class,
    "regressor": lambda x: Ridge(alpha=x),
    "pipeline": lambda x: make_pipeline(Ridge(alpha=x)),
    "splitter": lambda x: GridSearchCV(Ridge(), {}, cv=KFold(x + 1)),
}


def compute_all_digests():
    return [compute_object_digest(construct(1)) for construct in CONSTRUCTORS.values()]


@pytest.mark.parametrize("name", CONSTRUCTORS)
def test_digest_depends_only_on_the_parameter(name):
    first, same, other = (compute_object_digest(CONSTRUCTORS[name](x)) for x in (1, 1, 2))
    assert first == same != other


@pytest.mark.slow
def test_digest_is_equal_in_another_process():
    code = "import test_object_digest as t; print(*t.compute_all_digests())"
    path = os.pathsep.join([IMPORT_PATH, os.path.dirname(__file__)])
    environment = os.environ | {"PYTHONPATH": path, "PYTHONHASHSEED": "1"}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output.split() == compute_all_digests()


@pytest.mark.parametrize(
    "construct",
    [
        lambda seed: lambda: seed,
        lambda seed: partial(dict, seed=seed),
        lambda seed: make_pipeline(DecisionTreeRegressor(random_state=seed)),
    ],
)
def test_digest_ignores_seeds(construct):
    assert compute_object_digest(construct(0)) == compute_object_digest(construct(1))


def make_recording_function():
    calls, call_count = [], 0

    def record_call(x):
        nonlocal call_count
        calls.append(x)
        call_count += 1

    return record_call


@pytest.mark.parametrize("function", [Scaler(2), make_recording_function()])
def test_digest_ignores_state_that_a_call_modifies(function):
    digest = compute_object_digest(function)
    function(1)
    assert compute_object_digest(function) == digest


def test_digest_ignores_a_fitted_model():
    assert compute_object_digest(Ridge().fit([[0], [1]], [0, 1])) == compute_object_digest(Ridge())


def test_digest_of_a_cyclic_object_terminates():
    first, second = [1], [2]
    first.append(first)
    second.append(second)
    assert compute_object_digest(first) != compute_object_digest(second)
