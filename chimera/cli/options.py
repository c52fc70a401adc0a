"""The commands' options. Their values stay text here: `config.Settings` checks them."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Any], Any]
MODEL = "MODEL is a model URI, a model's folder, or a name, which means its champion."


class Command(click.Command):
    """A command that refuses two values for an option that takes one.

    It also reads `--json true`, which is how `mlflow run -P json=true` passes a flag.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        opposites: dict[str, list[str]] = {}
        for flag in (p for p in self.params if isinstance(p, click.Option) and p.is_flag):
            opposites |= dict.fromkeys(flag.opts, flag.secondary_opts)
            opposites |= dict.fromkeys(flag.secondary_opts, flag.opts)
        rewritten: list[str] = []
        for before, arg in zip(["", *args], args, strict=False):
            opposite = opposites.get(before.replace("_", "-"))
            if opposite is None or arg.lower() not in ("true", "false"):
                rewritten.append(arg)
            elif arg.lower() == "false":
                rewritten[-1:] = opposite
        self._refuse_repeats(ctx, rewritten)
        return super().parse_args(ctx, rewritten)

    def _refuse_repeats(self, ctx: click.Context, args: list[str]) -> None:
        """Click would silently take the last value."""
        _, _, order = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(order).items():
            single = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
            if single and count > 1:
                raise click.UsageError(f"{option.opts[0]} takes one value, and was given {count}.")


def given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, ())}


def combine(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _option(name: str, metavar: str, text: str) -> Decorator:
    return click.option(name, metavar=metavar, help=text)


_experiment = _option("--experiment", "NAME", "The MLflow experiment.  [default: the name]")
_max_mflops = _option("--max-mflops", "X", "Limit the whole result's cost to predict one image.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
moved_data = _option("--data", "DATA", "Where the job's data is now, if it has moved.")
_name = _option("--name", "NAME", "The registered model's name.  [default: from the data]")
device = _option("--device", "DEVICE", "cpu, cuda or cuda:N.  [default: the best here]")
delta_grid = _option("--delta-grid", "LIST", "Train with each Huber delta, in the target's unit.")
_method = click.option(
    "--method",
    "selection",
    metavar="paper|greedy|uncertainty",
    help="How the members are selected.  [default: from the recipe]",
)
_promote = click.option(
    "--promote/--no-promote",
    default=None,
    help="Make the result the champion, or not.  [default: if it is better]",
)
_voting = combine(
    _option("--vote", "mean|accuracy|confusion", "How members are weighed.  [default: accuracy]"),
    _option("--min-members", "N", "Pruning keeps at least this many."),
    _option("--select-on", "held-back|searched|all", "The validation groups that select."),
)

_metric = _option(
    "--metric",
    "NAME",
    "What selection optimises: accuracy, balanced_accuracy, auc, average_precision, loss or "
    "mae.  "
    "[default: from the labels]",
)

reading = combine(
    click.option("--skip-bad", is_flag=True, default=None, help="Leave out unreadable images."),
    _option("--path-column", "NAME", "A table's column of paths."),
    _option("--image-root", "DIR", "Where a table's images are.  [default: beside the table]"),
    click.option("--include", multiple=True, metavar="GLOB", help="Read only such files; repeats."),
    click.option("--exclude", multiple=True, metavar="GLOB", help="Leave such files out; repeats."),
)
labels = combine(
    _option("--label-by", "REGEX", "Take each file's label from its path."),
    click.option(
        "--label-column", multiple=True, metavar="NAME", help="A table's column of labels; repeats."
    ),
    click.option("--target-column", multiple=True, metavar="NAME", help="Or of numbers; repeats."),
    _option("--ignore-value", "VALUE", "A mask's level, index or RRGGBB that is not labelled."),
    click.option(
        "--normal", multiple=True, metavar="CLASS", help="A class of good images; repeats."
    ),
    click.option(
        "--corrections",
        multiple=True,
        metavar="FILE",
        help="Labels to change, and images to add or exclude; repeats.",
    ),
    _option("--group-column", "NAME", "A table's column of subjects, or none."),
    _option("--group-by", "REGEX", "Take each file's subject from its path."),
)
data = combine(
    _option("--data", "DATA", "digits, cifar10, fashion-mnist, or a path.  [default: digits]"),
    _name,
    _option(
        "--task",
        "KIND",
        "classification, multilabel, regression, segmentation or anomaly.  "
        "[default: from the labels]",
    ),
    _option("--dims", "2|3", "With 3, a volume is learnt whole.  [default: 3 for arrays of cubes]"),
    _metric,
    _option(
        "--image-size", "N|HxW|DxHxW", "Resize all images to this.  [default: their median size]"
    ),
    reading,
    labels,
    _option("--split-column", "NAME", "A table's column of splits, or none to draw new ones."),
    _option("--split-seed", "N", "Seeds the split.  [default: 0]"),
    _option("--val-share", "X", "The validation share, if the data has no such split."),
    _option("--test-share", "X", "Likewise for the test split; it may be 0."),
    _option("--hold-back", "X", "The share of the validation groups that the search never scores."),
    click.option("--twins/--no-twins", default=None, help="Keep near-copies in one split."),
    _option("--partition", "1|2", "Which split of simulated CT data.  [default: 1]"),
    _option(
        "--false-alarms", "X", "For anomalies, the share of good images to flag.  [default: 0.05]"
    ),
    _option("--tolerance", "X", "Report the share of errors up to this, in the target's unit."),
)
output = combine(
    click.option("--config", type=click.Path(path_type=Path), help="A TOML file of settings."),
    as_json,
)
resources = combine(
    device,
    _option("--workers", "N", "Train so many candidates at once, with Ray.  [default: 1]"),
    _option("--ray", "ADDRESS", "Train on the Ray cluster at HOST:PORT, or auto."),
    _option("--disk-budget", "SIZE", "For the candidates' weights, or none.  [default: 10GB]"),
)
_time_limit = _option(
    "--time-limit", "TIME", "Such as 90s, 10m, 2h or none.  [default: from the data]"
)
_seed = _option("--seed", "N", "Seeds the search and the training.  [default: 0]")
_augment = _option(
    "--augment", "LIST", "auto, none, or a list such as hflip,shift.  [default: auto]"
)
_colony = combine(
    _option("--population", "N", "Networks in the colony."),
    _option("--iterations", "N", "Rounds of employed and onlooker bees."),
)
_job = combine(
    resources,
    _experiment,
    click.option("--figures/--no-figures", default=None, help="Log figures to the job's run."),
    click.option(
        "--store-images/--no-store-images",
        default=None,
        help="Also store the images' names and some pictures, so that reports need no data.",
    ),
    click.option(
        "--upload-weights/--no-upload-weights",
        default=None,
        help="Allow your own or gated weights to reach a remote store.",
    ),
    _promote,
    output,
)


def _starts(default: str) -> Decorator:
    return click.option(
        "--from",
        multiple=True,
        metavar="START",
        help="Where searches start: scratch, resnet18, timm/NAME, a hub repository, a folder or a "
        f"logged model. May be repeated.  [default: {default}]",
    )


training = combine(
    data,
    _option("--recipe", "fast|paper", "[default: fast]"),
    _time_limit,
    _seed,
    _option("--repeats", "N", "Run on N seeds and splits, and give the mean and spread."),
    click.option("--final", is_flag=True, default=None, help="Then train the result on all rows."),
    _augment,
    _starts("scratch, resnet18 and three backbones"),
    _colony,
    _option("--batches", "N", "Searches that Gaggle boosts over."),
    _option("--max-epochs", "N", "The most epochs for one network.  [default: 100]"),
    _option("--max-params", "N", "The most weights in one network."),
    _max_mflops,
    _job,
)
distilling = combine(
    _option("--max-mflops", "X", "The student's most operations for one image.  [default: 50]"),
    _option("--max-params", "N", "Its most weights.  [default: 22,000 for each MFLOP]"),
    _time_limit,
    click.option(
        "--unlabelled", multiple=True, metavar="PATH", help="Images with no labels; repeats."
    ),
    click.option("--skip-bad", is_flag=True, default=None, help="Leave out unreadable ones."),
    _option("--data", "DATA", "Where the teacher's data is now, if it has moved."),
    _option("--name", "NAME", "The registered model's name.  [default: NAME-small]"),
    _seed,
    _augment,
    _starts("scratch and two small networks"),
    _colony,
    _option("--max-epochs", "N", "The most epochs for one network.  [default: 1000]"),
    _job,
)
model = combine(
    _option("--model", "NAME", "lenet5, vgg11, resnet18, ...  [default: lenet5]"),
    click.option("--pretrained/--no-pretrained", default=None, help="Start from its weights."),
)
boosting = combine(
    _option("--members", "N", "Networks to boost, or a fast search's most finalists."),
    _option("--strategy", "none|failed|resample|loss", "The next sample.  [default: failed]"),
    _method,
    _voting,
)
searching = combine(
    _option("--exhaustion-limit", "N", "Archive a network after more failed visits than this."),
    _option("--target-loss", "X", "Stop searching at this validation loss."),
)
from_registry = combine(
    click.argument("name"),
    click.option("--run", "runs", multiple=True, help="A job's run id.  [default: the latest]"),
    _metric,
    _voting,
    _experiment,
    as_json,
)
pruning = combine(_method, _max_mflops, _promote)
simulating = combine(
    _option("--seed", "N", "Seeds the poses, the misalignments and the noise.  [default: 0]"),
    _option("--poses", "N", "For each animal.  [default: 10]"),
    _option("--misalignments", "N", "For each pose.  [default: 5]"),
    _option("--slices", "N", "For each volume.  [default: 24]"),
    _option("--window", "N", "The side of what is kept of a slice.  [default: 64]"),
    _option("--max-offset", "MM", "The largest misalignment.  [default: 1]"),
    _option("--span", "DEGREES", "[default: 180]"),
    _option("--photons", "N", "On a pixel, in the noisiest volumes; 0 for no noise."),
)
