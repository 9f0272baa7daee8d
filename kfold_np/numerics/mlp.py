"""A multilayer perceptron on a flat parameter vector, with both modes of differentiation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from kfold_np.numerics import Array


class Layer(NamedTuple):
    W: Array  # The weight matrix, (inputs, outputs).
    c: Array  # The bias vector, (outputs,).
    has_tanh: bool


def compute_activations(
    layers: list[Layer], x: Array, multiply: Callable[[Array, Array], Array] = np.matmul
) -> list[Array]:
    """h₀ = x and hₗ₊₁ = φₗ(hₗ Wₗ + cₗ), where φₗ is tanh or the identity.

    For inputs x (n, inputs), returns [h₀, h₁, …]. The last is the output y, (n, outputs).
    """
    h = [x]
    for W, c, has_tanh in layers:
        z = multiply(h[-1], W) + c
        h.append(np.tanh(z) if has_tanh else z)
    return h


def merge_linear_layers(layers: list[Layer]) -> list[Layer]:
    """Return fewer layers with the same output: (h W + c) W′ + c′ = h (W W′) + (c W′ + c′)."""
    merged = layers[:1]
    for layer in layers[1:]:
        if not merged[-1].has_tanh:
            W, c, _ = merged.pop()
            layer = Layer(W @ layer.W, c @ layer.W + layer.c, layer.has_tanh)
        merged.append(layer)
    return merged


class Linearization(Protocol):
    """A network's output y at n inputs, and products with its Jacobian J = ∂y/∂weights."""

    y: Array  # (n, outputs)

    def vjp(self, u: Array) -> Array: ...
    def jvp(self, v: Array) -> Array: ...


class ForwardPass:
    """The `Linearization` of `net` at `weights` (P,) and the inputs x (n, inputs)."""

    def __init__(self, net: MLP, weights: Array, x: Array) -> None:
        self.net, self.layers = net, net.split_layers(weights)
        self.h = compute_activations(self.layers, x)
        self.y = self.h[-1]

    @cached_property
    def tanh_derivatives(self) -> dict[int, Array]:
        """tanh′ = 1 − tanh² at each layer l that has a tanh, (n, outputs)."""
        return {l: 1 - self.h[l + 1] ** 2 for l, layer in enumerate(self.layers) if layer.has_tanh}

    def vjp(self, u: Array) -> Array:
        """Backpropagation: Σᵢ Jᵢᵀ uᵢ, (P,), for one cotangent per row, u (n, outputs)."""
        gradients: list[Array] = []
        ones = np.ones(len(u), u.dtype)
        for l in reversed(range(len(self.layers))):
            W, _, has_tanh = self.layers[l]
            if has_tanh:
                u = u * self.tanh_derivatives[l]
            dW, dc = self.h[l].T @ u, ones @ u  # Faster than u.sum(0).
            gradients = [dW.ravel(), dc, *gradients]
            if l > 0:
                u = u.dot(W.T)  # `@` is six times slower if u has one column.
        return np.concatenate(gradients, dtype=self.y.dtype)

    def jvp(self, v: Array) -> Array:
        """Forward mode: J v, (n, outputs), the derivative of y along v (P,) in weight space."""
        dh = np.zeros(0)  # The input is constant, so layer 0 has no dh term.
        for l, (dW, dc, has_tanh) in enumerate(self.net.split_layers(v)):
            dz = self.h[l] @ dW + dc
            if l > 0:
                dz += dh @ self.layers[l].W
            dh = dz * self.tanh_derivatives[l] if has_tanh else dz
        return dh


# `ForwardPass`, or a wrapper around it such as `blocks.evaluate_in_blocks`.
Evaluator = Callable[["MLP", Array, Array], Linearization]


@dataclass(frozen=True)
class MLP:
    """The architecture. The P weights are passed to each call as one flat vector."""

    sizes: tuple[int, ...]  # The widths of the input, hidden and output layers.
    tanh_layer_count: int  # The number of leading tanh layers. The remaining layers are linear.
    evaluator: Evaluator = ForwardPass

    @cached_property
    def parameter_count(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.sizes))

    def split_layers(self, weights: Array) -> list[Layer]:
        """Return views into `weights` (P,), whose order is W₀, c₀, W₁, c₁, …"""
        layers, start = [], 0
        for l, (inputs, outputs) in enumerate(pairwise(self.sizes)):
            end = start + inputs * outputs
            W, c = weights[start:end].reshape(inputs, outputs), weights[end : end + outputs]
            layers.append(Layer(W, c, l < self.tanh_layer_count))
            start = end + outputs
        return layers

    def init_weights(self, rng: np.random.Generator, output_scale: float = 1.0) -> Array:
        """Draw weights (P,) with W ~ N(0, 1/inputs), c = 0, and the last W times `output_scale`."""
        weights = np.zeros(self.parameter_count)
        layers = self.split_layers(weights)
        for W, _, _ in layers:
            W[:] = rng.standard_normal(W.shape) / np.sqrt(len(W))
        layers[-1].W[:] *= output_scale
        return weights

    def __call__(self, weights: Array, x: Array) -> Linearization:
        return self.evaluator(self, weights, x)
