"""Distillation: a teacher's soft targets, and the loss that a student learns them by."""
