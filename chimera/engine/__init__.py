"""Runs a recipe: its tasks, their replay and the clock."""
