"""Readers for each data format, and the split into training, validation and test rows."""
