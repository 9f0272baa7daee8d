"""Independent random streams, derived from the seed, a purpose, the iteration and an index."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np


class RandomStream(IntEnum):
    INIT, SAMPLE, UPDATE, EVAL, AUDIT = range(5)


class RandomKey(NamedTuple):
    seed: int
    stream: RandomStream
    iteration: int

    def make_rng(self, index: int = 0) -> np.random.Generator:
        spawn_key = (self.stream, self.iteration, index)
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=spawn_key))
