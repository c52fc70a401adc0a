"""Published networks: download and load them, run them, and cache their features."""
