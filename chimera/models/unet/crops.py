"""Batches of square crops with their masks, and a frozen backbone's maps of whole images."""

import time
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from chimera.backbones.maps import MEMORY_BYTES
from chimera.data.regions.masks import Masks
from chimera.models.portfolio import PORTFOLIO
from chimera.models.unet.space import FLIPS
from chimera.runtime.images import Array
from chimera.runtime.outlines import TILE
from chimera.runtime.targets.regions import UNLABELLED
from chimera.runtime.unet import UNetwork
from chimera.training.device import autocast, sent
from chimera.training.pixels import Pixels

Sheet = list[Tensor]  # one view of an image: its mask, its prepared pixels, and any feature maps
_FURTHER_VIEWS = 0.25  # of a training, which may go to them; the first view saves what it costs
_BY_CLASS = 0.5  # of the crops; the others are centred on any labelled pixel


def _viewed(x: Tensor, view: int) -> Tensor:
    """The bits of `view` mirror x, mirror y and transpose."""
    x = x.flip([axis for axis, bit in ((-1, 1), (-2, 2)) if view & bit])
    return x.mT if view & 4 else x


class Crops:
    """Draws training batches. It keeps the latest passes' maps, within their budget."""

    def __init__(self, pixels: Pixels, masks: Masks) -> None:
        self._pixels, self._masks = pixels, masks
        self._kept: dict[object, dict[tuple[int, int], Sheet]] = {}  # by pass, row and view
        self._sheets: dict[tuple[int, int], Sheet] = {}  # of the network in training

    def _side(self, network: UNetwork) -> int:
        """A crop's, in the canvas's pixels."""
        gene, longest = network.gene, max(self._masks.classes.shape[1:])
        side = min(max(PORTFOLIO.unets.crop * gene.shrink, 4 * gene.unit), longest)
        return max(-(-side // gene.unit), 2) * gene.unit

    def pixels_per_crop(self, network: UNetwork) -> int:
        return self._side(network) ** 2

    @torch.no_grad()
    def cache(self, network: UNetwork, rows: Array, pixels: float, seconds: float) -> None:
        """Run a frozen backbone on further views of whole images, for a training of this length."""
        gene, start, self._sheets = network.gene, time.monotonic(), {}
        if gene.tuned or not gene.taps or max(self._masks.classes.shape[1:]) > TILE:
            return
        self._sheets = self._kept.pop(key := (gene.backbone, gene.shrink, len(gene.widths)), {})
        self._kept[key], each = self._sheets, self._masks.sizes[rows].prod(1).sum()
        for number, view in enumerate(_views(network)):
            share = _FURTHER_VIEWS if number else 1
            lacking = [row for row in rows.tolist() if (row, view) not in self._sheets]
            if lacking and (number + 1) * each > share * pixels:
                return
            if not self._fill(network, lacking, view, start + share * seconds):
                return

    def _fill(self, network: UNetwork, rows: Sequence[int], view: int, deadline: float) -> bool:
        """Whether the time and the memory were enough for all of these rows."""
        start = time.monotonic()
        for done, row in enumerate(rows, 1):
            mask, prepared = self._window(network, row, self._masks.place(row), view)
            with autocast(prepared.device):
                sheet = [mask, *(x.half() for x in (prepared, *network.encode(prepared)))]
            if done == 1 and not self._make_room(len(rows) * sum(x.nbytes for x in sheet)):
                return False
            self._sheets[row, view] = sheet
            if (
                1 < done < len(rows)
                and (time.monotonic() - start) * len(rows) / done > deadline - start
            ):
                return False
        return True

    def _make_room(self, wanted: int) -> bool:
        """Drop the passes that have been unused for longest, until so many bytes more fit."""
        for key, sheets in list(self._kept.items()):
            held = (x.nbytes for kept in self._kept.values() for s in kept.values() for x in s)
            if sum(held) + wanted <= MEMORY_BYTES:
                return True
            if sheets is not self._sheets:
                del self._kept[key]
        return False

    def batches(self, network: UNetwork, rows: Array, size: int) -> Iterator[Sheet]:
        """Endless batches of masks and prepared images, and the maps too where those are cached."""
        masks, side, views = self._masks, self._side(network), _views(network)
        rng = np.random.default_rng(int(torch.randint(2**31, ())))
        cached = [v for v in views if all((row, v) in self._sheets for row in rows.tolist())]
        weights = masks.targets[..., 1]
        labelled = weights[rows].sum(1).astype(float)
        while True:
            crops = []
            for row in rng.choice(rows, size, p=labelled / labelled.sum()).tolist():
                odds = (weights[row] > 0 if rng.random() < _BY_CLASS else weights[row]).cumsum()
                point = masks.points[row, odds.searchsorted(rng.uniform(0, odds[-1]))]
                centre = np.array(divmod(point, masks.classes.shape[2]))
                centre += rng.integers(-side // 3, side // 3, 2) - [
                    s.start for s in masks.place(row)
                ]
                view = int(rng.choice(cached or views))
                cut = self._from_sheet if cached else self._from_image
                crops.append(cut(network, row, view, centre, side))
            yield [_joined(parts) for parts in zip(*crops, strict=True)]

    def _from_image(
        self, network: UNetwork, row: int, view: int, centre: Array, side: int
    ) -> Sheet:
        corner = np.minimum(centre - side // 2, self._masks.sizes[row] - side).clip(0)
        window = [
            slice(whole.start + at, min(whole.start + at + side, whole.stop))
            for at, whole in zip(corner.tolist(), self._masks.place(row), strict=True)
        ]
        return self._window(network, row, window, view)

    def _from_sheet(
        self, network: UNetwork, row: int, view: int, centre: Array, side: int
    ) -> Sheet:
        sheet, unit = self._sheets[row, view], network.gene.unit
        centre = np.where([view & 2, view & 1], self._masks.sizes[row] - centre, centre)
        size = np.array(sheet[0].shape[2:])
        corner = (centre[:: -1 if view & 4 else 1] - side // 2 + unit // 2) // unit * unit
        top, left = np.minimum(corner, size - side).clip(0).tolist()
        strides = [size[0] // x.shape[2] for x in sheet]
        return [
            x[:, :, top // n : (top + side) // n, left // n : (left + side) // n]
            for x, n in zip(sheet, strides, strict=True)
        ]

    def _window(self, network: UNetwork, row: int, place: Sequence[slice], view: int) -> Sheet:
        """A part of an image with its mask, padded to a crop's side and to whole units."""
        image = _viewed(self._pixels.window(row, *place), view)[None].float()
        classes = torch.from_numpy(self._masks.classes[row][tuple(place)].copy())
        unit, side = network.gene.unit, self._side(network)
        down, across = (max(side - length, -length % unit) for length in image.shape[2:])
        mask = F.pad(_viewed(classes, view), (0, across, 0, down), value=UNLABELLED)[None, None]
        image = F.pad(image, (0, across, 0, down), "replicate")
        return [sent(mask, image.device), network.prepare(image)]


def _views(network: UNetwork) -> list[int]:
    """Those that the genome's augmentations allow, the most different first."""
    bits = sum(2**at for at, name in enumerate(FLIPS) if name in network.genome.augment)
    return [view for view in (0, 3, 5, 6, 1, 2, 4, 7) if view & bits == view]


def _joined(parts: Sequence[Tensor]) -> Tensor:
    batch = torch.cat([part.movedim(1, -1) for part in parts]).movedim(-1, 1)
    return batch.float() if batch.is_floating_point() else batch
