"""The kinds of model. Each has a folder with its starts, mutations, search and fitting."""
