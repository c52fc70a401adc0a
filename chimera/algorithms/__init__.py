"""Search, boosting and selection over plain data. Training and the clock are injected."""
