"""Describe unlabelled images, with a model or with none, and choose those worth labelling."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import safetensors.torch
import torch

from chimera.backbones.downloads import DownloadError, Downloads
from chimera.backbones.loading import load_backbone
from chimera.backbones.pretrained import levels
from chimera.data.decoding.decode import with_progress
from chimera.data.decoding.unpadded import without_padding
from chimera.data.duplicates.twins import find_twins
from chimera.data.listing import Listing, joined
from chimera.data.load import Source, decode_all
from chimera.data.mapped import each_row
from chimera.data.options import Reading
from chimera.data.readers.unlabelled import list_inputs
from chimera.models.portfolio import PORTFOLIO
from chimera.runtime.backbones import Pass
from chimera.runtime.heads import described
from chimera.runtime.linears import LinearsAsConvolutions
from chimera.runtime.pyfunc import Predictor
from chimera.runtime.readout import Extractor
from chimera.runtime.trunks import BackboneCache
from chimera.runtime.votes import Array
from chimera.search.suggestions import most_informative, similarities

log = logging.getLogger(__name__)
MOST_IMAGES = 4000  # of more, a sample is read
_SIDE, _BATCH = 96, 16  # of the squares among which twins are sought; images in a pass


def pool_of(paths: Sequence[Path], reading: Reading, volumes: bool) -> Listing:
    """The images at these paths, or a fair sample of them."""
    listing = joined(list(list_inputs(paths, reading, volumes)))
    if listing.count <= MOST_IMAGES:
        return listing
    log.info("A sample of %d of the %d unlabelled images is read.", MOST_IMAGES, listing.count)
    return listing.only(np.random.default_rng(0).permutation(listing.count) < MOST_IMAGES)


def square(rows: Array) -> Array:
    """A small grey picture of an item's rows, by which its twins are known."""
    grey = rows.reshape(-1, *rows.shape[-3:]).mean((0, 3), np.float32)
    return cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)[..., None]


def squares_of(source: Source) -> Array:
    parts = np.split(np.arange(len(source.images)), source.index.sizes.cumsum()[:-1])
    return np.stack([square(source.images[rows]) for rows in parts if len(rows)])


def twins_of(squares: Array, traits: Array | None) -> Array:
    """Each image's group. `traits` say whether the data's images were padded."""
    hashes = np.array([hash(picture.round().tobytes()) for picture in squares])
    return find_twins(without_padding(squares, traits), hashes)


@dataclass(frozen=True)
class Described:
    """What a model makes of a pool's readable items."""

    items: Array
    opinions: Array  # members x items x outputs
    features: Array
    squares: Array

    def choose(self, predictor: Predictor, count: int, labelled: Source | None) -> list[int]:
        """Positions of the best to label. Twins of the `labelled` images are left out."""
        known = squares_of(labelled) if labelled else self.squares[:0]
        traits = labelled.index.traits[labelled.index.sizes > 0] if labelled else None
        twins = twins_of(np.concatenate([self.squares, known]), traits)
        twins, theirs = np.split(twins, [len(self.squares)])
        new = np.flatnonzero(~np.isin(twins, theirs))
        if len(new) < len(twins):
            log.info("%d images are labelled already, or twins of such.", len(twins) - len(new))
        if not len(new):
            return []
        doubts = predictor.bundle.task.target.uncertainty(predictor.bundle.votes, self.opinions)
        similar = similarities(self.features[new])
        return new[most_informative(similar, doubts[new], twins[new], count)].tolist()


def first_batch(pool: Listing, reading: Reading, count: int, device: torch.device) -> list[int]:
    """With no model, the items that best stand for all of them."""
    source = decode_all(pool, reading, pool.name(0))
    squares = squares_of(source)
    features = _by_a_backbone(source, device)
    features = squares[:, ::4, ::4].reshape(len(squares), -1) if features is None else features
    twins = twins_of(squares, source.index.traits[source.index.sizes > 0])
    chosen = most_informative(similarities(features), np.ones(len(twins)), twins, count)
    return np.flatnonzero(source.index.sizes)[chosen].tolist()


@torch.no_grad()
def _by_a_backbone(source: Source, device: torch.device) -> Array | None:
    """Each item's features. A volume goes by its middle slice."""
    try:
        loaded = load_backbone(PORTFOLIO.probes.first_batch, Downloads())
    except DownloadError:
        log.warning("No backbone could be downloaded, so the images are compared by their pixels.")
        return None
    assert loaded
    sizes = source.index.sizes[source.index.sizes > 0]
    rows = sizes.cumsum() - (sizes + 1) // 2

    def middles(some: Array) -> Iterator[Array]:
        for image in each_row(source.images, some):
            yield np.array(image[len(image) // 2] if image.ndim == 4 else image)

    sample = np.stack([image[::4, ::4] for image in middles(rows[:64])])
    (height, width, channels), backbone = next(middles(rows)).shape, loaded.backbone
    scale = PORTFOLIO.probes.usual_side / math.sqrt(height * width)
    one = Pass(backbone, backbone.nearest(scale * height, scale * width))
    weights = BackboneCache(lambda _: safetensors.torch.load(loaded.weights))
    run = Extractor(
        one, len(backbone.stages) - 1, (channels, height, width), levels(sample), weights
    )
    parts, batches = [], np.array_split(rows, math.ceil(len(rows) / _BATCH))
    for batch in with_progress(batches, len(batches), "Describing"):
        images = torch.from_numpy(np.array(list(middles(batch)), np.float32)).movedim(-1, 1)
        with LinearsAsConvolutions():
            stages = run.to(device).stages(images.to(device))
        parts.append(described([maps for maps, _ in stages]).cpu().numpy())
    return np.concatenate(parts)
