"""Divide images among training, validation and test, with each group in one split."""
