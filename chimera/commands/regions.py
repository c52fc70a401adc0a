"""`audit` and `report` for a model that segments."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from chimera.data.dataset import SPLITS
from chimera.data.decoding.decode import with_progress
from chimera.errors import InputError
from chimera.reports.contents import Findings
from chimera.reports.outlines import Example, colours_of, render, with_outlines
from chimera.reports.spreadsheet import save_csv
from chimera.results.findings import headline
from chimera.results.outlines import JobOutlines
from chimera.results.published import Published
from chimera.runtime.targets.labels import SEPARATOR

log = logging.getLogger(__name__)
_SHOWN = 10  # of the most doubted masks
_JUDGED, _EACH = 100, 3  # held images that a report runs, and those it shows of each kind


def audit(published: Published, output: Path, options: dict[str, Any]) -> dict[str, Any]:
    """Write a row for each image. Its doubt is what the model's outline lacks of a Dice of 1."""
    outlines, task = JobOutlines(published, options), published.truth.task
    originals, manifest = outlines.originals, outlines.originals.manifest
    if not len(entries := np.flatnonzero(originals.items >= 0)):
        raise InputError(" ".join(originals.notes))
    firsts = manifest.originals
    entries, rows = entries[manifest.items[entries].argsort()].tolist(), []
    for entry in with_progress(entries, len(entries), "Outlining"):
        tallies, first = outlines.of(entry).tallies, firsts[entry]
        _, said, truth = (
            SEPARATOR.join(np.array(task.names)[1:][a[1:] > 0]) for a in tallies.overlaps[0].T
        )
        rows.append(
            {
                "input": originals.name(entry),
                "split": SPLITS[manifest.splits[entry]],
                "label": truth,
                "prediction": said,
                "label_doubt": round(1 - float(tallies.each_dice[0]), 6),
                "duplicate_of": "" if first == entry else originals.name(first),
                "disputed_pixels": round((tallies.overlaps[0] @ [-1, 0, 1]).sum()),
            }
        )
    table = pd.DataFrame(rows).sort_values(["label_doubt", "disputed_pixels"], ascending=False)
    save_csv([table], output)
    note = "The model has learnt from the masks outside the test split, so it doubts those less."
    return {
        "model_uri": published.uri,
        "output": str(output),
        "rows": len(table),
        "duplicates": int((table.duplicate_of != "").sum()),
        "most_doubted": table.head(_SHOWN).to_dict("records"),
        "notes": [*originals.notes, note],
    }


def report_page(published: Published, options: dict[str, Any]) -> str:
    """The scores, and the best, typical and worst outlines of the held images."""
    result, outlines = published.as_it_stands(), JobOutlines(published, options)
    originals, examples, colours = outlines.originals, [], colours_of(published.truth.task)
    for entry in originals.present("test" if result.comparison.split == "test" else "val")[
        :_JUDGED
    ]:
        one = outlines.of(entry)
        if not one.tallies.overlaps[0, 1:].any():  # it is rightly empty, and so shows nothing
            continue
        pictures = (with_outlines(one.image, classes, colours) for classes in (one.truth, one.said))
        examples.append(Example(originals.name(entry), float(one.tallies.each_dice[0]), *pictures))
    examples.sort(key=lambda example: -example.dice)
    count = min(_EACH, max(len(examples) // 3, 1))
    middle = (len(examples) - count) // 2
    galleries = {"Best": examples[:count], "Typical": examples[middle : middle + count]}
    galleries["Worst"] = examples[::-1][:count]
    for note in originals.notes:
        log.warning(note)
    findings = Findings(headline(result, int(result.metrics[f"{result.comparison.split}_rows"])))
    return render(result, findings, published.truth.task, galleries, len(examples), originals.notes)
