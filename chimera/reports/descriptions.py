"""Say in plain words what a candidate is, and that a job was short of time."""

from chimera.core.tasks import Fold, Refit, TrainTask
from chimera.runtime.backbones import Backbone
from chimera.runtime.genome import Genome


def describe(task: TrainTask) -> str:
    """Name a candidate, such as "probe on resnet18, stage 3" or "network of 6 layers"."""
    if isinstance(task, Refit):
        return f"{kind_of(task.genome)}, {'on a fold' if isinstance(task, Fold) else 'refitted'}"
    return kind_of(task.genome)


def kind_of(genome: Genome) -> str:
    if probe := genome.probe:
        if len(backbones := probe.backbones) > 1:
            return f"probe on {len(backbones)} backbones"
        stages, pools = {tap.stage for tap in probe.taps}, sorted({tap.pool for tap in probe.taps})
        if len(stages) == 1:
            return f"probe on {_name(backbones[0])}, stage {min(stages) + 1}"
        return f"probe on {_name(backbones[0])}" + f", {' and '.join(pools)}" * (len(pools) <= 2)
    if head := genome.map_head:
        size = "{} x {}".format(*head.source.size)
        return f"{head.pool} head on {_name(head.source.backbone)}, {size}"
    if patches := genome.patches:
        size = "{} x {}".format(*patches.source.size)
        return f"{patches.scorer} scorer on {_name(patches.source.backbone)}, {size}"
    if unet := genome.unet:
        start = "from scratch"
        if unet.backbone:
            start = f"on {'fine-tuned' if unet.tuned else 'frozen'} {_name(unet.backbone)}"
        return f"U-Net {start}" + f", at 1/{unet.shrink} size" * (unet.shrink > 1)
    if trunk := genome.trunk:
        return f"{'frozen' if genome.all_frozen else 'fine-tuned'} {_name(trunk.backbone)}"
    if not genome.layers:
        return "network with no convolution" if genome.head.hidden else "linear model on pixels"
    layers = f"{len(genome.layers)} layer" + "s" * (len(genome.layers) > 1)
    return f"{'pretrained ' * genome.pretrained}network of {layers}" + ", on tiles" * bool(
        genome.tiles
    )


def _name(backbone: Backbone) -> str:
    """The first two words of timm's name."""
    return "_".join(backbone.architecture.split("_")[:2])


def short_of_time_note(needed: int) -> str:
    limit = f"{needed}s" if needed % 60 else f"{needed // 60}m"
    return f"This job was short of time, so its result may be weak. Give --time-limit {limit}."
