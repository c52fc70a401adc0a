"""One reader for each form of data. Each gives a `Listing`, and decodes no image."""
