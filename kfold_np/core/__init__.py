"""The mathematics of one K-fold update, in NumPy only, without I/O, timing or subprocesses.

The symbols are those of docs/math.md:

    N, n   the number of trajectories in a batch, and the number of steps in all of them
    d      the observation dimension
    θ      the policy's parameters, (P,)
    ψ      the score ∇θ log π(a|s), (P,)
    G      the discounted return-to-go, with the discount factor γ
    b      the baseline, an estimate of the value function
    A      the advantage
    F      the Fisher information matrix, (P, P)
    δ      the limit on a step's KL divergence
"""
