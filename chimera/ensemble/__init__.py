"""Boosting, votes, pruning and selection."""
