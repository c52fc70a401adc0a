"""Whether a backbone's own pooled embedding helps the portfolio's probes, on cached features."""

from pathlib import Path

import click
import numpy as np
import pandas as pd

from experiments.portfolio import TASKS
from experiments.probe_table import BACKBONES, Entry, Features, Probes
from experiments.rows import commit
from experiments.small import SUITE, loaded, suite_file
from experiments.standings import CUSHION, markdown

_IMAGES, _SEEDS, _SIDE = 500, 6, 112
_PORTFOLIOS = {"EfficientNet-B0": ["efficientnet"], "All three backbones": list(BACKBONES)}


def table(rows: pd.DataFrame) -> str:
    """The errors with the embedding over those without it."""
    errors = rows.pivot_table("error", ["embedding", "portfolio"], "task", sort=False) + CUSHION
    ratios = errors.loc[True] / errors.loc[False]
    ratios["Ratio"] = np.exp(np.log(ratios).mean(axis=1))
    lines = ([name, *(f"{ratio:.2f}" for ratio in own)] for name, own in ratios.iterrows())
    return markdown(["Portfolio", *(f"`{task}`" for task in errors), "Ratio"], lines)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--output", type=click.Path(path_type=Path), default="results/embeddings")
def main(folder: Path, output: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    rows = []
    for task in TASKS:
        features = Features(loaded(suite_file(task, folder.resolve(), output.resolve())), _IMAGES)
        for backbone in BACKBONES:
            features.extract(Entry(backbone, _SIDE))
        for seed in range(_SEEDS):
            split = Probes(features, seed)
            for name, backbones in _PORTFOLIOS.items():
                probes = split.of([Entry(backbone, _SIDE) for backbone in backbones])
                plain = [frozenset(t for t in taps if t.pool != "embedding") for taps in probes]
                for embedding, own in ((True, probes), (False, plain)):
                    error = split.error(SUITE[task], split.selected(dict.fromkeys(own, True)))
                    run = {"task": task, "seed": seed, "portfolio": name, "embedding": embedding}
                    rows.append(run | {"error": error, "commit": commit()})
    pd.DataFrame(rows).to_csv(output / "embeddings.csv", index=False, float_format="%.5g")
    click.echo(table(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
