"""`ForwardPass` applied to blocks of rows, for cache locality and for threads.

The block boundaries depend only on the row count, and sums are taken in order, so the result
is independent of the number of threads.
"""

from itertools import repeat

import numpy as np

from kfold_np.numerics import Array, Map
from kfold_np.numerics.mlp import MLP, ForwardPass, Linearization

BLOCK_ROW_COUNT = 1000  # The activations of one block fit in a CPU core's cache.


def evaluate_in_blocks(net: MLP, weights: Array, x: Array, map: Map = map) -> Linearization:
    """Equal to ForwardPass(net, weights, x) up to rounding. `map` distributes the blocks."""
    if len(x) <= BLOCK_ROW_COUNT:
        return ForwardPass(net, weights, x)
    return _StackedPasses(list(map(ForwardPass, repeat(net), repeat(weights), _split_rows(x))), map)


class _StackedPasses:
    def __init__(self, passes: list[ForwardPass], map: Map) -> None:
        self.passes, self.map = passes, map
        self.y = np.concatenate([block.y for block in passes])

    def vjp(self, u: Array) -> Array:
        return np.sum(list(self.map(ForwardPass.vjp, self.passes, _split_rows(u))), axis=0)

    def jvp(self, v: Array) -> Array:
        return np.concatenate(list(self.map(ForwardPass.jvp, self.passes, repeat(v))))


def _split_rows(x: Array) -> list[Array]:
    return [x[start : start + BLOCK_ROW_COUNT] for start in range(0, len(x), BLOCK_ROW_COUNT)]
