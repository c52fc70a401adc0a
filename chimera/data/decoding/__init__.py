"""Decode files to pixels of one size and type, and cache those."""
