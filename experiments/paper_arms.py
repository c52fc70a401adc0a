"""The jobs behind each of the paper's results, at its own scale and at one for two cores."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Arm:
    """A job, and the table rows that it gives: each a view of it, with the paper's test figure."""

    name: str
    command: str
    views: dict[str, str]
    repeats: int = 1


_SHALLOW = "--population 4 --iterations 16"
_DEEP = "--population 8 --iterations 32 --exhaustion-limit 16"
_CIFAR10 = (
    Arm("lenet5", "baseline --model lenet5", {"result": "60.52 \xb1 0.83"}, 32),
    Arm("vgg11", "baseline --model vgg11", {"result": "70.56 \xb1 0.85"}, 32),
    Arm(
        "vgg11-pretrained", "baseline --model vgg11 --pretrained", {"result": "84.01 \xb1 0.61"}, 32
    ),
    Arm("boosted", "boost --model lenet5 --members 32", {"result": "70.83 \xb1 0.30"}, 10),
    Arm("chimera-shallow", f"search {_SHALLOW}", {"mean": "74.43 \xb1 0.97", "result": ""}, 4),
    Arm("chimera-deep", f"search {_DEEP}", {"mean": "73.74 \xb1 4.00", "result": ""}, 4),
    Arm("gaggle-shallow", f"gaggle {_SHALLOW} --batches 4", {"result": "81.11 \xb1 0.25"}, 4),
    Arm("gaggle-deep", f"gaggle {_DEEP} --batches 1", {"result": "81.05 \xb1 0.84"}, 4),
)
# Of the complete and the pruned ensemble, for the votes mean, accuracy and confusion.
_GRID = {
    "none": ("70.30 70.45", "70.42 70.61", "69.87 70.01"),
    "failed": ("70.54 70.63", "70.68 70.83", "69.91 70.10"),
    "resample": ("70.41 70.58", "70.48 70.65", "70.06 70.18"),
    "loss": ("66.58 66.63", "66.70 66.71", "66.64 66.83"),
}
_STRATEGIES = tuple(
    Arm(
        f"{strategy}-{vote}",
        f"boost --model lenet5 --members 32 --strategy {strategy} --vote {vote}",
        dict(zip(("complete", "result"), figures.split(), strict=True)),
        10,
    )
    for strategy, row in _GRID.items()
    for vote, figures in zip(("mean", "accuracy", "confusion"), row, strict=True)
)
# Options that come later override earlier ones.
_SMALLER = {
    "baseline": "",
    "boost": "--members 4",
    "search": "--iterations 1",
    "gaggle": "--iterations 1",
}
# Its population and iterations; then for each partition its networks, ensembles and oracle.
_CT_SEARCHES = {
    "scratch": (6, 16, "0.29-0.33 0.312-0.318 0.301", "0.19-0.25 0.193-0.221 0.201"),
    "vgg11": (4, 12, "0.156-0.181 0.167-0.170 0.160", "0.029-0.034 0.029-0.031 0.028"),
    "vgg19": (4, 8, "0.173-0.207 0.179-0.192 0.179", "0.038-0.128 0.056-0.080 0.028"),
}
_CT_BASELINES = {"vgg11": ("0.189", "0.111"), "vgg19": ("0.067", "0.080")}


def _cifar10(arms: tuple[Arm, ...], scale: str) -> list[Arm]:
    def sized(arm: Arm) -> Arm:
        arm = replace(arm, command=f"{arm.command} --recipe paper")
        smaller = f"{arm.command} --max-epochs 20 {_SMALLER[arm.command.split()[0]]}"
        smaller = smaller.replace("--batches 4", "--batches 2")
        return arm if scale == "paper" else replace(arm, command=smaller, repeats=1)

    return list(map(sized, arms))


def _ct(partition: int, scale: str) -> list[Arm]:
    if scale == "small":  # ResNet-18 and the fast recipe, since VGGs are too slow for two cores
        remedies = dict.fromkeys(("result", "pruned", "held-back", "uncertainty", "oracle"), "")
        arms = [
            Arm(
                "resnet18", "baseline --model resnet18 --pretrained --time-limit 3m", {"result": ""}
            ),
            Arm("from-resnet18", "search --from resnet18 --time-limit 3m", {"result": ""}),
            Arm("gaggle", "gaggle --time-limit 20m", remedies),
        ]
    else:
        arms = [
            Arm(
                model,
                f"baseline --recipe paper --model {model} --pretrained",
                {"result": figures[partition - 1]},
            )
            for model, figures in _CT_BASELINES.items()
        ]
        for start, (population, iterations, *figures) in _CT_SEARCHES.items():
            counts = f"--population {population} --iterations {iterations} --batches 1"
            views = zip(("mean", "result", "oracle"), figures[partition - 1].split(), strict=True)
            command = f"gaggle --recipe paper --from {start} {counts} --exhaustion-limit none"
            arms.append(Arm(f"from-{start}", command, dict(views)))
    return [
        replace(
            arm, name=f"p{partition}-{arm.name}", command=f"{arm.command} --partition {partition}"
        )
        for arm in arms
    ]


def arms_of(result: str, scale: str) -> list[Arm]:
    if result == "ct":
        return _ct(1, scale) + _ct(2, scale)
    if result == "curve":
        return [
            replace(arm, repeats=1) for arm in _cifar10(_CIFAR10, scale) if arm.name == "boosted"
        ]
    return _cifar10(_STRATEGIES if result == "strategies" else _CIFAR10, scale)
