"""Training one network: its weights, batches, optimiser and the two training loops."""
