"""The published recipe's trainer, boosting, votes and pruning."""
