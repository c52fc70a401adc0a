"""The hand-designed networks of `baseline` and `boost`, as genomes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from chimera.config import Settings
from chimera.errors import InputError
from chimera.runtime.genome import Conv, Genome, Head, Layer, Pool
from chimera.runtime.shapes import cost, mflops
from chimera.runtime.task import Task


def _lenet5(task: Task) -> Genome:
    """With ReLU and max pooling. It has 62,006 weights for ten classes of colour images."""
    layers = (
        Conv("conv1", 6, 5, padding=0, norm=False),
        Pool("pool1"),
        Conv("conv2", 16, 5, padding=0, norm=False),
        Pool("pool2"),
    )
    head = Head("avg", (5, 5), (120, 84))
    return Genome(task.shape, len(task.names), layers, head=head, resolution=(32, 32))


def _vgg(depths: tuple[int, ...], task: Task) -> Genome:
    layers: list[Layer] = []
    for stage, (depth, channels) in enumerate(zip(depths, (64, 128, 256, 512, 512), strict=True)):
        layers += [Conv(f"conv{stage + 1}_{n + 1}", channels, norm=False) for n in range(depth)]
        layers.append(Pool(f"pool{stage + 1}"))
    head = Head("avg", (7, 7), (4096, 4096), dropout=0.5)
    size = (max(32, task.shape[1]), max(32, task.shape[2]))  # five pools need 32 pixels
    return Genome(task.shape, len(task.names), tuple(layers), head=head, resolution=size)


MODELS: dict[str, Callable[[Task], Genome]] = {
    "lenet5": _lenet5,
    "vgg11": partial(_vgg, (1, 1, 2, 2, 2)),
    "vgg19": partial(_vgg, (2, 2, 4, 4, 4)),
}


def paper_rate(model: str) -> float:
    """The paper's constant learning rate for a model."""
    return 1e-3 if model.lower() == "lenet5" else 1e-4


def named_model(task: Task, settings: Settings) -> Genome:
    """The genome of `--model`."""
    if settings.model.lower() not in MODELS:
        raise InputError(f"There is no model {settings.model!r}. Use one of {', '.join(MODELS)}.")
    genome = replace(MODELS[settings.model.lower()](task), augment=settings.fixed_augment)
    params, operations = cost(genome).params, mflops(genome)
    if params > settings.max_params or operations > (settings.max_mflops or operations):
        raise InputError(
            f"{settings.model} has {params:,} weights and takes {operations:.3g} MFLOPs. "
            "Raise --max-params or --max-mflops, or choose a smaller model."
        )
    return genome
