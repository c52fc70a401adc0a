"""A job's figures. Users' text is never read as a formula."""

import io
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from chimera.metrics.scores import shortfall
from chimera.reports import mistakes
from chimera.reports.contents import Contents
from chimera.reports.students import COSTS, points
from chimera.reports.tables import METRIC_NAMES

_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",  # the browser's fonts cover every script
    "font.size": 9,
    "axes.formatter.limits": (-6, 12),
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}
_COLOURS = {
    "rejected": "#b8bec6",
    "archive": "#8db6dc",
    "population": "#1f62a8",
    "member": "#e07b00",
}
_MOST_LABELS = 45


def _kinds(contents: Contents) -> dict[str, str]:
    """Each candidate's key in the legend."""
    roles = {key: candidate.role for key, candidate in contents.candidates.items()}
    return roles | {member.key: "member" for member in contents.members}


def _dots(axes: Axes, contents: Contents, places: dict[str, tuple[float, float]]) -> None:
    kinds = _kinds(contents)
    for kind, colour in _COLOURS.items():
        if points := [place for key, place in places.items() if kinds[key] == kind]:
            style = {"marker": "*", "markersize": 11} if kind == "member" else {"marker": "o"}
            axes.plot(*np.array(points).T, linestyle="", color=colour, label=kind, **style)


def _score_axis(axes: Axes, metric: str, prefix: str = "") -> None:
    axes.set_ylabel(f"{METRIC_NAMES[metric]}{prefix}")
    if metric not in ("mae", "loss"):
        axes.set_ylim(top=min(axes.get_ylim()[1], 1.005))
    if "accuracy" in metric:
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def score_against_time(axes: Axes, contents: Contents) -> None:
    name = f"val_{contents.metric}"
    scored = {key: c.metrics for key, c in contents.candidates.items() if name in c.metrics}
    places = {key: (metrics["job_seconds"], metrics[name]) for key, metrics in scored.items()}
    times, values = np.array(sorted(places.values())).reshape(-1, 2).T
    best = np.minimum if contents.metric in ("mae", "loss") else np.maximum
    axes.step(times, best.accumulate(values), "#555", where="post", lw=1, label="best so far")
    _dots(axes, contents, places)
    if name in contents.result.metrics:
        axes.axhline(
            contents.result.metrics[name], c=_COLOURS["member"], ls="--", lw=1, label="result"
        )
    axes.set(xlabel="Seconds since the job began", xlim=0)
    _score_axis(axes, contents.metric, " on validation data")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def family_tree(axes: Axes, contents: Contents) -> None:
    """Generations run from left to right. A large tree shows only the members' ancestry."""
    everyone = contents.candidates
    lines = {ancestor.key for member in contents.members for ancestor in contents.lineage(member)}
    shown = set(everyone) if len(everyone) <= _MOST_LABELS else lines
    children, hidden = defaultdict[str | None, list[str]](list), Counter[str]()
    for key, candidate in everyone.items():
        parent = candidate.trial.task.parent
        if key in shown:
            children[parent if parent in shown else None].append(key)
        else:
            hidden.update([c.key for c in contents.lineage(candidate) if c.key in shown][-1:])
    places: dict[str, tuple[float, float]] = {}
    waiting, rows = [(key, 0) for key in reversed(children[None])], 0
    while waiting:  # a network is level with its first child
        key, generation = waiting.pop()
        places[key], rows = (generation, rows), rows + (not children[key])
        waiting += [(child, generation + 1) for child in reversed(children[key])]
    for key, (x, y) in places.items():
        task = (candidate := everyone[key]).trial.task
        if parent_at := places.get(str(task.parent)):
            colour = _COLOURS["member"] if key in lines else "#c9ced4"
            axes.plot([x - 1, x - 1, x], [parent_at[1], y, y], color=colour, linewidth=0.8)
        what = ", ".join(task.mutations[:2]) if x else task.key.rpartition("/")[2]
        label = f"v{candidate.version}" + f" +{hidden[key]}" * (key in hidden) + f"\n{what}"
        axes.annotate(
            label.strip(), (x, y), (0, 7), textcoords="offset points", size=7, ha="center"
        )
    _dots(axes, contents, places)
    figure, generations = axes.get_figure(root=True), max(x for x, _ in places.values())
    assert figure
    figure.set_size_inches(max(11, 2 + 0.55 * generations), 1.2 + 0.45 * rows)
    axes.set(xlabel="Generation", yticks=[], ylim=(rows - 0.4, -1), xlim=(-0.5, generations + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines["left"].set_visible(False)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def add_and_prune(axes: Axes, contents: Contents) -> None:
    sizes = [stage.members for stage in contents.stages]
    axes.plot([s.val for s in contents.stages], ".-", c=_COLOURS["population"], label="validation")
    if tested := [s.test for s in contents.stages if s.test is not None]:
        axes.plot(tested, ".-", c=_COLOURS["member"], label="test")
    axes.axvline(sizes.index(max(sizes)), color="#999", linewidth=0.8, linestyle=":")
    ticks = range(0, len(sizes), 1 + len(sizes) // 18)
    axes.set_xticks(ticks, [str(sizes[at]) for at in ticks])
    axes.set_xlabel("Members: added in order, then pruned from the worst")
    _score_axis(axes, contents.metric)
    axes.legend()


def range_tests(axes: Axes, contents: Contents) -> None:
    for key, curves in contents.curves.items():
        if rates := curves["range_test_rate"][: len(curves["range_test_loss"])]:
            candidate, losses = contents.candidates[key], curves["range_test_loss"][: len(rates)]
            [line] = axes.plot(np.log10(rates), losses, lw=1, label=f"v{candidate.version}")
            bounds = np.log10(candidate.trial.lr_bounds or ())
            axes.plot(bounds, np.interp(bounds, np.log10(rates), losses), "o", c=line.get_color())
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.xaxis.set_major_formatter(lambda power, _: f"{10**power:.2g}")
    axes.set(xlabel="Learning rate; the dots are the chosen bounds", ylabel="Smoothed loss")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def learning_curves(axes: Axes, contents: Contents) -> None:
    for key, curves in contents.curves.items():
        train, val = curves["epoch_train_loss"], curves["epoch_val_loss"]
        label = f"v{contents.candidates[key].version}"
        [line] = axes.plot(range(1, len(train) + 1), train, ".-", lw=1, ms=3, label=label)
        axes.plot(range(1, len(val) + 1), val, "--", lw=1, color=line.get_color())
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    dashed = any(curves["epoch_val_loss"] for curves in contents.curves.values())
    axes.set(xlabel="Epoch", ylabel="Training loss" + "; validation is dashed" * dashed)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def score_against_images(axes: Axes, contents: Contents) -> None:
    assert contents.findings
    rows, errors = zip(*contents.findings.by_size, strict=True)
    metric = contents.settings["metric"]
    axes.semilogx(rows, [shortfall(metric, error) for error in errors], "o-")
    axes.set_xticks(rows, [f"{count:,.0f}" for count in rows])
    axes.minorticks_off()
    axes.set_xlabel("Labelled images")
    _score_axis(axes, metric)


def error_against_cost(axes: Axes, contents: Contents) -> None:
    figure, split = axes.get_figure(root=True), contents.result.comparison.split
    assert figure
    axes.remove()
    figure.set_size_inches(11, 3.4)
    panels, models = figure.subplots(1, len(COSTS), sharey=True), points(contents.result)
    styles = {
        "student": ("archive", "o"),
        "teacher": ("population", "s"),
        "result": ("member", "*"),
    }
    for at, (panel, title) in enumerate(zip(panels, COSTS, strict=True)):
        for kind, (role, marker) in styles.items():
            own = [(p.costs[at], p.errors.get(split, np.nan)) for p in models if p.kind == kind]
            size = 12 if kind == "result" else 6
            panel.plot(*np.reshape(own, (-1, 2)).T, marker, c=_COLOURS[role], ms=size, label=kind)
        panel.set(xscale="log", xlabel=title)
        panel.xaxis.set_major_formatter("{x:g}")
        panel.xaxis.set_minor_formatter("")
    panels[0].set(ylabel="Test error" if split == "test" else "Validation error", ylim=0)
    panels[-1].legend(loc="upper left", bbox_to_anchor=(1, 1))


def draw(contents: Contents, kind: str) -> dict[str, bytes]:
    """Draw each figure that there is data for. Gives `png` or `svg` files, by name."""

    def any_curve(metric: str) -> bool:
        return any(curves[metric] for curves in contents.curves.values())

    judged = "guess" in contents.result.comparison.entries and (
        f"val_{contents.metric}" in contents.result.metrics or not contents.task.finds_anomalies
    )
    wanted: dict[Callable[[Axes, Contents], None], bool] = {
        score_against_time: judged,
        family_tree: any(len(contents.lineage(c)) > 1 for c in contents.candidates.values()),
        add_and_prune: judged and len(contents.stages) > 1,
        range_tests: any_curve("range_test_loss"),
        learning_curves: any_curve("epoch_train_loss"),
        getattr(mistakes, contents.task.target.figure): True,
        score_against_images: bool(contents.findings and contents.findings.by_size[1:]),
        error_against_cost: bool(contents.result.teacher),
    }
    ranks = (
        kind == "svg" and "auc" in contents.result.comparison.entries["result"].metrics
    )  # a job has no time for these
    wanted |= {mistakes.roc: ranks, mistakes.precision_recall: ranks}
    files = {}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for plot in (plot for plot, has_data in wanted.items() if has_data):
            figure, file = Figure((5.8, 3.6)), io.BytesIO()
            plot(figure.add_subplot(), contents)
            figure.savefig(file, format=kind, dpi=110)
            files[plot.__name__] = file.getvalue()
    return files
