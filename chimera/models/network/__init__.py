"""Convolutional networks that train by gradient descent, from scratch or fine-tuned."""
