"""A training job from its data to its published result."""
