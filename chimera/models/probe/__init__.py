"""Linear probes: ridge regression on a frozen backbone's pooled features."""
