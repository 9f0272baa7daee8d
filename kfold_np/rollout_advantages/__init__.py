"""`advantages`: cross-fitting for another library's training loop. It requires only NumPy."""

from kfold_np.rollout_advantages.estimation import advantages

__all__ = ["advantages"]
