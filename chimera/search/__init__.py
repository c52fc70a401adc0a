"""Successive halving, the bee colony and ensemble selection, on plain data and with no torch."""
