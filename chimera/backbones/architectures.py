"""The hand-designed networks, as genomes."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from chimera.core.space import Space
from chimera.errors import InputError
from chimera.runtime.genome import Conv, Genome, Head, Layer, Pool, Residual
from chimera.runtime.shapes import cost, mflops
from chimera.runtime.task import Task

IMAGENET = Task("classification", (3, 224, 224), tuple(map(str, range(1000))))
LEAST_SIDE = 32  # five halvings need this many pixels
_MOST_SIDE = 256
_VGG_DEPTHS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


def _lenet5(task: Task) -> Genome:
    """With ReLU and max pooling. It has 62,006 weights for ten classes of colour images."""
    layers = (
        Conv("conv1", 6, 5, padding=0, norm=False),
        Pool("pool1"),
        Conv("conv2", 16, 5, padding=0, norm=False),
        Pool("pool2"),
    )
    head = Head("avg", (5, 5), (120, 84))
    return Genome(task.shape, len(task.names), layers, head=head, resolution=(32,) * task.dims)


def native_size(*size: int) -> tuple[int, ...]:
    """The images' own size, within what a VGG or a ResNet can train at."""
    scale = min(_MOST_SIDE / math.prod(size) ** (1 / len(size)), 1)
    return tuple(max(LEAST_SIDE, round(side * scale)) for side in size)


def _deep(task: Task, layers: list[Layer], head: Head) -> Genome:
    size = native_size(*task.shape[1:])
    return Genome(task.shape, len(task.names), tuple(layers), head=head, resolution=size)


def _vgg(depths: tuple[int, ...], norm: bool, task: Task) -> Genome:
    layers: list[Layer] = []
    for stage, (depth, channels) in enumerate(zip(depths, (64, 128, 256, 512, 512), strict=True)):
        layers += [Conv(f"conv{stage + 1}_{n + 1}", channels, norm=norm) for n in range(depth)]
        layers.append(Pool(f"pool{stage + 1}"))
    return _deep(task, layers, Head("avg", (7, 7), (4096, 4096), dropout=0.5))


def _resnet(depths: tuple[int, ...], bottleneck: bool, task: Task) -> Genome:
    layers: list[Layer] = [Conv("conv1", 64, 7, 2, 3), Pool("pool1", "max", 3, 2, 1)]
    for stage, depth in enumerate(depths):
        for block in range(depth):
            width, stride = 64 * 2**stage, 2 if stage and not block else 1
            body: tuple[Conv, ...] = (Conv("conv1", width, 3, stride), Conv("conv2", width))
            if bottleneck:
                squeeze, expand = Conv("conv1", width, 1, 1, 0), Conv("conv3", 4 * width, 1, 1, 0)
                body = (squeeze, Conv("conv2", width, 3, stride), expand)
            project = not block and (bottleneck or stage > 0)
            layers.append(Residual(f"layer{stage + 1}_{block}", body, project))
    return _deep(task, layers, Head("avg"))


# Those that have published weights.
ARCHITECTURES: dict[str, Callable[[Task], Genome]] = {
    f"vgg{number}{'_bn' * norm}": partial(_vgg, depths, norm)
    for number, depths in _VGG_DEPTHS.items()
    for norm in (False, True)
} | {
    "resnet18": partial(_resnet, (2, 2, 2, 2), False),
    "resnet34": partial(_resnet, (3, 4, 6, 3), False),
    "resnet50": partial(_resnet, (3, 4, 6, 3), True),
}
MODELS: dict[str, Callable[[Task], Genome]] = {"lenet5": _lenet5} | ARCHITECTURES


def paper_rate(model: str) -> float:
    """The paper's constant learning rate for a model."""
    return 1e-3 if model.lower() == "lenet5" else 1e-4


def named_model(name: str, task: Task, space: Space) -> Genome:
    """The genome of `--model`, without `--pretrained`."""
    if name.lower() not in MODELS:
        raise InputError(
            f"There is no model {name!r}. Use one of {', '.join(MODELS)}, "
            "or name weights and add --pretrained."
        )
    genome = replace(MODELS[name.lower()](task), augment=space.fixed_augment)
    check_size(name, genome, space)
    return genome


def check_size(name: str, genome: Genome, space: Space) -> None:
    params, operations = cost(genome).params, mflops(genome)
    if not space.holds_weights_of(genome) or operations > (space.max_mflops or operations):
        raise InputError(
            f"{name} has {params:,} weights and takes {operations:.3g} MFLOPs. "
            "Raise --max-params or --max-mflops, or choose a smaller model."
        )
