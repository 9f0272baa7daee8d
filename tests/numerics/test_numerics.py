import numpy as np
import pytest
from helpers import compute_central_differences, rngs
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from kfold_np.numerics.adam import Adam
from kfold_np.numerics.cg import conjugate_gradient
from kfold_np.numerics.mlp import MLP, compute_activations, merge_linear_layers

nets = st.builds(
    MLP, st.lists(st.integers(1, 4), min_size=2, max_size=5).map(tuple), st.integers(0, 3)
)


def test_forward_pass_matches_a_worked_example():
    theta = np.array([2.0, -1, 0.5, 0, 3, 4, 1])  # W₀, c₀, W₁, c₁
    y = MLP((1, 2, 1), tanh_layer_count=1)(theta, np.array([[0.25]])).y
    assert_allclose(y, [[3 * np.tanh(1) + 4 * np.tanh(-0.25) + 1]], rtol=1e-15)


@given(nets, rngs)
def test_vjp_and_jvp_match_central_differences(net, rng):
    theta, v = rng.normal(size=(2, net.parameter_count))
    x, u = rng.normal(size=(5, net.sizes[0])), rng.normal(size=(5, net.sizes[-1]))
    J = compute_central_differences(lambda theta: net(theta, x).y, theta)
    output = net(theta, x)
    assert_allclose(output.vjp(u), np.tensordot(J, u), rtol=1e-6, atol=1e-7)
    assert_allclose(output.jvp(v), np.tensordot(v, J, 1), rtol=1e-6, atol=1e-7)


@given(nets, rngs)
def test_merging_linear_layers_preserves_the_output(net, rng):
    theta, x = rng.normal(size=net.parameter_count), rng.normal(size=(5, net.sizes[0]))
    merged = merge_linear_layers(net.split_layers(theta))
    assert all(layer.has_tanh for layer in merged[:-1])
    assert_allclose(compute_activations(merged, x)[-1], net(theta, x).y, atol=1e-12)


def test_adam_matches_a_worked_example():
    # g = 2: m = 0.2 and v = 0.004, so m̂ = 2 and v̂ = 4.
    adam = Adam(np.zeros(1), np.zeros(1))
    direction = adam.compute_direction(np.array([2.0]))
    assert_allclose([direction, adam.m, adam.v], [[2 / (2 + 1e-8)], [0.2], [0.004]], rtol=1e-12)
    # g = −1: m = 0.08 and v = 0.004996, so m̂ = 0.08/0.19 and v̂ = 0.004996/0.001999.
    direction = adam.compute_direction(np.array([-1.0]))
    expected = 0.08 / 0.19 / ((0.004996 / 0.001999) ** 0.5 + 1e-8)
    assert_allclose([direction, adam.m, adam.v], [[expected], [0.08], [0.004996]], rtol=1e-12)


@given(st.integers(1, 8), rngs)
def test_cg_matches_a_direct_solve(P, rng):
    root, g = rng.normal(size=(P, P)), rng.normal(size=P)
    A = root @ root.T / P + np.eye(P)
    assert_allclose(conjugate_gradient(A.dot, g, P), np.linalg.solve(A, g), atol=1e-10)
    early = conjugate_gradient(A.dot, g, 2)
    assert early @ A @ early == pytest.approx(early @ g, rel=1e-10)


@pytest.mark.parametrize(
    ("A", "g"), [(np.eye(2), [0.0, 0]), (-np.eye(2), [1.0, 2]), (np.zeros((2, 2)), [1.0, 2])]
)
def test_cg_returns_zero_without_positive_curvature(A, g):
    assert conjugate_gradient(A.dot, np.array(g), 10).tolist() == [0, 0]
