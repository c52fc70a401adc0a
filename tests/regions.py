"""Images of discs, with their masks."""

import numpy as np
from PIL import Image


def discs(seed, size=(48, 64), count=3):
    """Red and green discs that never touch. Gives the image, and its classes from 0 to 2."""
    rng = np.random.default_rng(seed)
    image, classes = rng.integers(60, 100, (*size, 3)).astype("u1"), np.zeros(size, "u1")
    y, x = np.indices(size)
    cells = [(top, left) for top in range(8, size[0] - 7, 16) for left in range(8, size[1] - 7, 16)]
    for number, (top, left) in enumerate(rng.permutation(cells)[:count]):
        inside = np.hypot(y - top, x - left) < rng.uniform(4, 6.5)
        classes[inside], image[inside, number % 2] = 1 + number % 2, 220
    return image, classes


def save(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    (values if isinstance(values, Image.Image) else Image.fromarray(values)).save(path)


def write_discs(root, count=12, as_mask=None, image="images/{}.png", mask="masks/{}.png"):
    """Gives each image's classes. `as_mask` turns those into what is saved."""
    truths = []
    for number in range(count):
        pixels, classes = discs(number, count=2 + number % 3)
        save(root / image.format(f"{number:02}"), pixels)
        if mask:
            values = as_mask(classes) if as_mask else np.uint8([0, 128, 255])[classes]
            save(root / mask.format(f"{number:02}"), values)
        truths.append(classes)
    return np.array(truths)
