"""Numerical algorithms that are independent of reinforcement learning."""

from collections.abc import Callable, Iterable
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
# The built-in `map`, or a parallel function that returns the same results in the same order.
Map = Callable[..., Iterable[Any]]
