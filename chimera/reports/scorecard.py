"""How good a model is: its metrics with their intervals, beside its rivals'."""

from collections.abc import Iterator

from chimera.reports.numbers import figure
from chimera.reports.summary import Entry, Evaluation, Result
from chimera.reports.tables import METRIC_NAMES, console, plain_table

_MOST_CLASSES = 30


def _print(title: str, entries: dict[str, Entry], ends: dict[str, float]) -> None:
    """The first entry is the model itself, and `ends` hold its intervals."""
    (name, own), *rivals = entries.items()
    table = plain_table(title, name, "95% interval", *(label for label, _ in rivals))
    for metric in (metric for metric in METRIC_NAMES if metric in own.metrics):
        low, high = (figure(metric, ends.get(f"{metric}_{end}")) for end in ("low", "high"))
        first, *others = (figure(metric, e.metrics.get(metric)) for e in entries.values())
        table.add_row(METRIC_NAMES[metric], first, f"{low} to {high}" * (low != "-"), *others)
    shown = sorted(own.recall, key=own.recall.__getitem__)[:_MOST_CLASSES]
    for label in (label for label in own.recall if label in shown):
        first, *others = (f"{entry.recall[label]:.1%}" for entry in entries.values())
        table.add_row(f"Recall of {label}", first, "", *others)
    console().print(table)
    if len(own.recall) > _MOST_CLASSES:
        console().print(f"These are the {_MOST_CLASSES} lowest recalls. --json has all.")
    _print_each("Class" if "dice" in own.metrics else "Label", own.labels)


def _print_each(title: str, parts: dict[str, dict[str, float]]) -> None:
    if shown := [m for m in METRIC_NAMES if any(m in metrics for metrics in parts.values())]:
        table = plain_table(title, *(METRIC_NAMES[metric] for metric in shown))
        for name, metrics in parts.items():
            rows = f" ({metrics['rows']:,.0f})" if "rows" in metrics else ""
            table.add_row(name + rows, *(figure(metric, metrics.get(metric)) for metric in shown))
        console().print("", table, sep="\n")


def print_scorecard(result: Result) -> None:
    comparison, out = result.comparison, console()
    ours = comparison.entries["result"]
    guess = (
        "Majority guess"
        if ours.recall
        else "Blind guess"
        if ours.labels or "auc" in ours.metrics
        else "Median guess"
    )
    titles = {"result": "Result", "best_member": "Best member", "guess": guess}
    ends = {k.removeprefix(f"{comparison.split}_"): v for k, v in result.metrics.items()}
    out.print()
    _print(
        f"On the {comparison.split} split",
        {titles[k]: e for k, e in comparison.entries.items()},
        ends,
    )
    out.print()
    for note in (*repeat_lines(result), *comparison.notes):
        out.print(note, soft_wrap=True)


def repeat_lines(result: Result) -> Iterator[str]:
    if not (repeats := result.repeats):
        return
    metric, pooled = result.comparison.metric, repeats.pooled
    if (key := f"{'test' if pooled else 'val'}_{metric}") in repeats.std:
        mean, std = (figure(metric, part[key]) for part in (repeats.mean, repeats.std))
        values = ", ".join(figure(metric, value) for value in repeats.values[key])
        yield f"{key} over {len(repeats.run_ids)} repeats: {mean} ± {std} ({values})"
    if metric in pooled:
        value, low, high = (figure(metric, pooled.get(metric + e)) for e in ("", "_low", "_high"))
        interval = f" (95% interval {low} to {high})" * (low != "-")
        yield f"Pooled over {pooled['rows']:,.0f} test predictions: {value}{interval}"


def trained_note(seen: int, count: int, on_the_others: dict[str, float | None]) -> str:
    """Say how many of the scored images a model trained on, and its scores on the others."""
    note = f"The model trained on {seen:,} of these {count:,} images"
    if seen == count:
        return f"{note}, so the scores do not hold for new ones."
    scores = (
        f" {METRIC_NAMES[k]} on the others: {figure(k, v)}." for k, v in on_the_others.items()
    )
    return f"{note}.{''.join(scores)}"


def print_evaluation(evaluation: Evaluation) -> None:
    ours = Entry(evaluation.metrics, evaluation.recall, evaluation.labels)
    _print(f"On {evaluation.rows:,} inputs", {"Model": ours}, evaluation.metrics)
    _print_each("Group", evaluation.groups)
