"""Cone-beam CT: simulate misaligned scans, and prepare real ones for a model."""
