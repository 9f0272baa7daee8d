"""K-fold baselines for policy gradients, in NumPy.

Public names are imported lazily, so that importing `kfold_np.core` requires neither Gymnasium nor
MuJoCo.
"""

__version__ = "0.3.0"

import sys

lazy from kfold_np.api.evaluation import evaluate
lazy from kfold_np.api.run import Run, load
lazy from kfold_np.api.training import resume, train
lazy from kfold_np.audit.checker.estimators import check_unbiased
lazy from kfold_np.audit.checker.gaussian import check_gaussian_loss
lazy from kfold_np.audit.checker.losses import check_loss
lazy from kfold_np.audit.measured import audit_run
lazy from kfold_np.config.settings import Config
lazy from kfold_np.errors import InputError, RunError
lazy from kfold_np.experiments.report import report
lazy from kfold_np.experiments.sweep import sweep
lazy from kfold_np.rollout_advantages import advantages

# For example, gym.make("kfold_np:Inventory-v0") is importing this package.
if sys.modules.get("gymnasium"):
    from kfold_np import tasks  # noqa: F401

__all__ = [
    "Config",
    "InputError",
    "Run",
    "RunError",
    "advantages",
    "audit_run",
    "check_gaussian_loss",
    "check_loss",
    "check_unbiased",
    "evaluate",
    "load",
    "report",
    "resume",
    "sweep",
    "train",
]
