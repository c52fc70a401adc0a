"""Masks, polygons and boxes: find them, and turn them into a class for each pixel."""
