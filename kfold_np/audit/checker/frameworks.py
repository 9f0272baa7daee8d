"""Differentiating a user's loss with PyTorch or JAX, which are imported only when requested.

A batch is a named tuple of NumPy arrays. The gradient is with respect to its first field.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from kfold_np.audit.estimator_adapter import EstimatorError, bind_generator, takes_generator
from kfold_np.errors import InputError
from kfold_np.numerics import Array
from kfold_np.utils.parsing import make_choice_parser, parse_value

type Loss = Callable[..., Any]
type LossGradient = Callable[[Any], Array]


def differentiate_loss(loss: Loss, framework: str) -> LossGradient:
    """Return a function of a batch that computes ∂loss/∂batch[0] and validates it."""
    framework = parse_value("framework", make_choice_parser("torch", "jax", "numpy"), framework)
    if not callable(loss):
        raise InputError(f"the loss must be callable, got {type(loss).__name__}")
    try:
        module = import_module(framework)
    except ImportError as error:
        raise InputError(f"framework={framework!r} requires the package {framework}") from error
    differentiate = bind_generator(loss)
    if framework == "torch":
        differentiate = _differentiate_with_torch(module, differentiate)
    elif framework == "jax":
        differentiate = _differentiate_with_jax(module, differentiate)

    def compute_gradient(batch: Any) -> Array:
        name, shape = batch._fields[0], batch[0].shape
        try:
            # A 0/0 is an error only if the NaN propagates to the result.
            with np.errstate(all="ignore"):
                gradient = np.asarray(differentiate(batch), float)
        except Exception as error:
            raise EstimatorError(f"the loss raised {type(error).__name__}: {error}") from error
        if gradient.shape != shape:
            raise EstimatorError(
                f"with framework='numpy' the function must return ∂loss/∂{name} of shape {shape}, "
                f"got shape {gradient.shape}"
            )
        if not np.isfinite(gradient).all():
            returns = batch.rewards.reshape(len(gradient), -1).sum(1).tolist()
            raise EstimatorError(f"the gradient is non-finite on a batch with returns {returns}")
        return gradient

    return compute_gradient


def _differentiate_with_torch(torch: Any, loss: Loss) -> LossGradient:
    dtypes = [torch.get_default_dtype(), torch.float64]

    def differentiate_as(dtype: Any, batch: Any) -> Any:
        leaf, *others = (torch.tensor(x, dtype=dtype if x.dtype == float else None) for x in batch)
        with torch.enable_grad():
            # Clone the leaf tensor, so that `loss` can modify it in place like a network's output.
            value = torch.as_tensor(loss(type(batch)(leaf.requires_grad_().clone(), *others)))
        if value.numel() != 1:
            raise ValueError(f"expected a scalar loss, got shape {tuple(value.shape)}")
        if value.requires_grad:  # A loss may be a constant for a batch that it skips.
            return torch.autograd.grad(value, leaf, materialize_grads=True)[0].numpy()
        return np.zeros(leaf.shape)

    def differentiate(batch: Any) -> Any:
        try:
            return differentiate_as(dtypes[0], batch)
        except RuntimeError:  # Operations such as matmul reject a mixture with float64 constants.
            gradient = differentiate_as(dtypes[1], batch)
            dtypes.reverse()
            return gradient

    return differentiate


def _differentiate_with_jax(jax: Any, loss: Loss) -> LossGradient:
    gradient = jax.grad(lambda first, batch: loss(type(batch)(first, *batch[1:])))
    compiled = jax.jit(gradient)
    # JIT compilation would turn the random samples into constants.
    can_compile = not takes_generator(loss)

    def differentiate(batch: Any) -> Any:
        nonlocal can_compile
        if can_compile:
            try:
                return compiled(batch[0], batch)
            except jax.errors.JAXTypeError, jax.errors.JAXIndexError:
                can_compile = False  # The loss needs concrete values, as boolean indexing does.
        batch = jax.device_put(batch)
        return gradient(batch[0], batch)

    return differentiate
