"""U-Nets, which give each pixel a class: their designs, training and search."""
