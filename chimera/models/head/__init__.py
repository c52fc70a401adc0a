"""Heads: small networks on the feature maps of a frozen backbone."""
