"""Patch scorers, which learn from good images alone: their designs, fitting and search."""
