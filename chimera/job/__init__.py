"""A training job, from its data and plan to its registered result."""
