"""Settings in, and tasks for the engine out."""
