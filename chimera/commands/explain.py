"""`explain`: for each input, a map of the evidence for its prediction."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from chimera.commands.predict import check_paths, free_stem
from chimera.config import Settings
from chimera.data.decoding.parallel import each
from chimera.data.decoding.problems import report
from chimera.data.listing import Listing
from chimera.data.names import printable
from chimera.data.options import Reading
from chimera.data.readers.tree import Tree
from chimera.data.readers.unlabelled import list_inputs
from chimera.data.regions.finding import mask_markers
from chimera.errors import InputError
from chimera.outputs import whole
from chimera.reports.pictures import full_glow, overlay, strongest
from chimera.results.evidence import evidence, on_the_input
from chimera.results.published import check_applies
from chimera.runtime.limits import Decoded
from chimera.runtime.pyfunc import Predictor
from chimera.runtime.rows import as_decoded
from chimera.runtime.targets.counted import binary_auc
from chimera.runtime.votes import Array
from chimera.store.folders import load_model
from chimera.training.device import choose_device

_SCORED_PIXELS = 2**21


def explain(
    model: str, inputs: Sequence[Path], folder: Path, settings: Settings
) -> Iterator[dict[str, object]]:
    """Yields each input with its prediction and its two files."""
    reading = settings.part(Reading)
    check_paths(inputs, reading, folder, "--output")
    device = choose_device(settings.device)
    predictor, taken, problems = load_model(model).to(device), set[str](), list[str]()
    task, votes = predictor.bundle.task, predictor.bundle.votes
    check_applies("explain", task)
    volumes = task.volumes or task.dims == 3
    for listing in list_inputs(inputs, replace(reading, dims=task.dims), volumes):
        for item, decoded in enumerate(_decoded(predictor, listing)):
            name = listing.name(item)
            if isinstance(decoded, str):
                problems.append(f"{name}: {printable(decoded)}")
                continue
            (image, rows), stem = decoded, free_stem(name, taken)
            combined = votes.combine(predictor.opinions([rows]))
            maps = evidence(predictor, rows, combined[0])
            if task.dims == 3:  # on the model's grid, since a scan may have been turned and cut
                pixels, maps = rows[0], maps[0]
            else:
                pixels, maps = image.pixels, on_the_input(maps, image, task)
            yield {
                "input": name,
                "prediction": task.target.text(task.target.decide(combined)[0]),
                **_written(folder, stem, pixels, maps, full_glow(task)),
            } | ({"slice": strongest(maps)} if len(maps) > 1 else {})
    report(problems, settings.skip_bad)


def pixel_scores(predictor: Predictor, listing: Listing, reading: Reading) -> dict[str, float]:
    """How well a model's maps of anomalies match the masks beside the images, if there are any."""
    markers = mask_markers(Tree(listing.root, reading)) if listing.loose else {}
    if not (known := np.isin(listing.files, list(markers))).any():
        return {}
    listing = listing.only(known | (np.asarray(listing.labels)[:, 0] == 0))
    rng, task, scores, flags = np.random.default_rng(0), predictor.bundle.task, [], []
    for file, decoded in zip(listing.files, _decoded(predictor, listing), strict=True):
        assert not isinstance(decoded, str)
        image, rows = decoded
        [heat] = on_the_input(evidence(predictor, rows, np.zeros(1)), image, task)
        try:
            mask = markers[file](heat.shape).numbers if file in markers else np.zeros(heat.shape)
        except ValueError as error:
            raise InputError(f"{printable(file)}: {error}.") from error
        drawn = rng.integers(heat.size, size=_SCORED_PIXELS // listing.count + 1)
        scores.append(heat.flat[drawn])
        flags.append(mask.flat[drawn] > 0)
    drawn_scores = np.concatenate(scores)
    area = binary_auc(drawn_scores, np.concatenate(flags), np.ones(len(drawn_scores)))
    return {"pixel_auc": float(area)} if np.isfinite(area) else {}


def _decoded(predictor: Predictor, listing: Listing) -> Iterator[tuple[Decoded, Array] | str]:
    def both(content: object) -> tuple[Decoded, Array]:
        image = listing.decode(content, predictor.bundle.task.reading_version)
        return as_decoded(image), predictor.conformed(image)

    return each(both, listing.contents(), 2**20)


def _written(folder: Path, stem: str, pixels: Array, maps: Array, least: float) -> dict[str, str]:
    """An earlier pair is replaced, but no other file."""
    picture, array = (folder / f"{stem}{suffix}" for suffix in (".png", ".npy"))
    if picture.exists() != array.exists():
        there = picture if picture.exists() else array
        raise InputError(f"{there} exists, and is no earlier map. Give --output another folder.")
    with whole(array) as draft:
        draft.with_name(picture.name).write_bytes(overlay(pixels, maps, least))
        np.save(draft, maps[0] if len(maps) == 1 else maps)
    return {"overlay": str(picture), "map": str(array)}
