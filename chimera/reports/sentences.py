"""Say in one plain sentence what a candidate is, and how it differs from its parent."""

import itertools
from collections.abc import Iterable, Iterator

from chimera.core.tasks import Fold, Refit
from chimera.runtime.backbones import MapHead, Pass, Patches, Taps
from chimera.runtime.genome import Genome
from chimera.runtime.shapes import cost, input_size
from chimera.store.candidates import Candidate

_POOLS = {
    "mean": "average",
    "max": "peak",
    "spread": "spread",
    "token": "summary",
    "embedding": "embedding",
    "grid": "layout",
    "rows": "rows",
    "columns": "columns",
    "centre": "centre",
}
_HEADS = {
    "channels": "by the strongest and the average sign of each pattern",
    "peak": "by the part that scores highest",
    "sum": "by adding up the parts' scores",
}
_SCORERS = {
    "nearest": "its distance to the nearest good patch",
    "residual": "what good patches cannot explain of it",
}
# What each kind of mutation does to its parent.
_CHANGES = {
    "add": "a further layer",
    "deepen": "a further layer",
    "residual": "a further residual block",
    "delete": "a layer fewer",
    "change": "one layer changed",
    "reset": "one layer's weights drawn anew",
    "widen": "one layer wider",
    "width": "another width",
    "grow": "all layers wider",
    "kernel": "another size of filter",
    "downsample": "a pooling added or removed",
    "stem": "another first layer",
    "head": "other last layers",
    "augment": "other changes to its training images",
    "tiles": "other tiles",
    "resolution": "another resolution",
    "stride": "other steps in its first layers",
    "truncate": "more or less of the published network",
    "freeze": "more or fewer frozen layers",
    "pooling": "another way to sum up an image",
    "stages": "other stages of the backbone",
    "axes": "other views of the volume",
    "scorer": "the other way to score a patch",
    "smoothing": "smoothing switched on or off",
    "top": "another share of the patches counted",
    "pass": "another backbone or resolution",
    "random": "a design drawn at random",
}


def _listed(words: Iterable[object]) -> str:
    *others, last = list(map(str, words))
    return f"{', '.join(others)} and {last}" if others else last


def _stages(stages: Iterable[int]) -> str:
    numbers = [stage + 1 for stage in sorted(set(stages))]
    return f"stage{'s' * (len(numbers) > 1)} {_listed(numbers)}"


def _read(source: Pass) -> str:
    return "the frozen {} at {} \xd7 {} pixels".format(source.backbone.architecture, *source.size)


def _probe(gene: Taps) -> str:
    passes = dict.fromkeys(tap.source for tap in gene.taps)
    sources = _listed(
        dict.fromkeys(
            f"{_stages(tap.stage for tap in gene.taps if tap.source == source)} of {_read(source)}"
            for source in passes
        )
    )
    pools = _listed(dict.fromkeys(_POOLS[tap.pool] for tap in gene.taps))
    return f"a linear model on the features' {pools}, from {sources}"


def _head(gene: MapHead) -> str:
    return (
        f"a small network that judges each part of an image from {_stages(gene.stages)} of "
        f"{_read(gene.source)}, and decides {_HEADS[gene.pool]}"
    )


def _scorer(gene: Patches) -> str:
    return (
        f"a model that scores each patch by {_SCORERS[gene.scorer]}, in {_stages(gene.stages)} of "
        f"{_read(gene.source)}"
    )


def _network(genome: Genome) -> str:
    size = " \xd7 ".join(map(str, input_size(genome)))
    reads = (
        f"{'tiles' if genome.tiles else 'images'} of {size}, with {cost(genome).params:,} weights"
    )
    if trunk := genome.trunk:
        state = "frozen" if genome.all_frozen else "fine-tuned"
        return f"the {state} {trunk.backbone.architecture}, to stage {trunk.stage + 1}, on {reads}"
    if not genome.layers:
        return f"a model with no convolution, on {reads}"
    origin = "from published weights" if genome.pretrained else "from scratch"
    layers = f"{len(genome.layers)} layer{'s' * (len(genome.layers) > 1)}"
    return f"a network of {layers} that trained {origin}, on {reads}"


def what_it_is(candidate: Candidate) -> str:
    genome = candidate.genome
    if genome.probe:
        what = _probe(genome.probe)
    elif genome.map_head:
        what = _head(genome.map_head)
    else:
        what = _scorer(genome.patches) if genome.patches else _network(genome)
    return f"v{candidate.version} is {what}."


def ancestry(line: list[Candidate]) -> Iterator[str]:
    """A sentence for each step of a line of descent, if it has any."""
    if len(line) > 1:
        yield f"Its first ancestor {what_it_is(line[0])}"
    for parent, child in itertools.pairwise(line):
        yield f"v{child.version} is v{parent.version} {_step(parent, child)}."


def _step(parent: Candidate, child: Candidate) -> str:
    task, old, new = child.trial.task, parent.genome.probe, child.genome.probe
    if isinstance(task, Fold):
        return "trained again, with a part of the images left out"
    if isinstance(task, Refit):
        return "trained further, on the validation images too"
    if old and new and (changes := list(_tap_changes(old, new))):
        return _listed(changes)
    if phrases := [_CHANGES.get(kind, "one thing changed") for kind in task.mutations]:
        return f"with {_listed(dict.fromkeys(phrases))}"
    return "scored on more images" if child.repeats or new else "trained for longer"


def _tap_changes(old: Taps, new: Taps) -> Iterator[str]:
    for word, has, lacks in (("with", new, old), ("without", old, new)):
        known = {(tap.source, tap.stage) for tap in lacks.taps}
        extra = [tap for tap in has.taps if (tap.source, tap.stage) not in known]
        for source in dict.fromkeys(tap.source for tap in extra):
            stages = _stages(tap.stage for tap in extra if tap.source == source)
            yield f"{word} {stages} of {source.backbone.architecture}"
        if pools := sorted({tap.pool for tap in has.taps} - {tap.pool for tap in lacks.taps}):
            yield f"{word} the features' {_listed(map(_POOLS.__getitem__, pools))}"
