"""What each family of networks starts from, and how the bees change it."""
