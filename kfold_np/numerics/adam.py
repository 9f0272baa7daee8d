"""The Adam optimizer (Kingma and Ba, 2015)."""

from dataclasses import dataclass

import numpy as np

from kfold_np.numerics import Array

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


@dataclass
class Adam:
    """The moment estimates m (P,) and v (P,) after i = `step_count` gradients. All start at 0."""

    m: Array
    v: Array
    step_count: int = 0

    def compute_direction(self, g: Array) -> Array:
        """Update the moments with the gradient g (P,), and return the ascent direction (P,).

        m ← β₁ m + (1 − β₁) g,    m̂ = m / (1 − β₁ⁱ)
        v ← β₂ v + (1 − β₂) g²,   v̂ = v / (1 − β₂ⁱ)
        direction = m̂ / (√v̂ + ε)
        """
        self.step_count += 1
        self.m = BETA1 * self.m + (1 - BETA1) * g
        self.v = BETA2 * self.v + (1 - BETA2) * g**2
        m_hat = self.m / (1 - BETA1**self.step_count)
        v_hat = self.v / (1 - BETA2**self.step_count)
        return m_hat / (np.sqrt(v_hat) + EPSILON)
