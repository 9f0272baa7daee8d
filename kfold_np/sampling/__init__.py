"""Collecting batches of episodes from a policy, in this process or in workers."""
