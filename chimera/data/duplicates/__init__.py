"""Find images that are copies, or repeated shots of one object."""
