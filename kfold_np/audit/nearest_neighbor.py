"""A baseline that memorizes its training data, as the worst case of overfitting."""

from scipy.spatial import KDTree

from kfold_np.numerics import Array


class NearestNeighbor:
    """A regressor: b(x) is the return of the training input that is nearest to x."""

    def fit(self, X: Array, G: Array) -> None:
        """Store the inputs X (n, d + 1) and their returns G (n,)."""
        self.tree, self.returns = KDTree(X), G

    def predict(self, X: Array) -> Array:
        return self.returns[self.tree.query(X)[1]]
