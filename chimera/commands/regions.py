"""`evaluate`, `audit` and `report` for a model that segments."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from chimera.config import Settings
from chimera.data.dataset import SPLITS
from chimera.data.decoding.decode import as_stored, with_progress
from chimera.data.decoding.problems import report
from chimera.data.listing import Listing
from chimera.data.names import printable
from chimera.data.options import Reading
from chimera.data.regions.masks import mask_of, surveyed
from chimera.errors import InputError
from chimera.metrics.tallies import Tallies
from chimera.reports.contents import Findings
from chimera.reports.outlines import Example, colours_of, render, with_outlines
from chimera.reports.scorecard import trained_note
from chimera.reports.spreadsheet import save_csv
from chimera.reports.summary import Evaluation
from chimera.results.findings import headline
from chimera.results.outlines import JobOutlines, matched, tallied
from chimera.results.published import Published
from chimera.runtime.bundle import Bundle
from chimera.runtime.limits import Decoded
from chimera.runtime.pyfunc import Predictor
from chimera.runtime.resizing import zoomed
from chimera.runtime.rows import as_decoded, to_rows
from chimera.runtime.targets.labels import SEPARATOR

log = logging.getLogger(__name__)
_SHOWN = 10  # of the most doubted masks
_JUDGED, _EACH = 100, 3  # held images that a report runs, and those it shows of each kind


def evaluate(predictor: Predictor, listing: Listing, settings: Settings) -> Evaluation:
    """Score every pixel of every image, at its own size."""
    task, reading = predictor.bundle.task, settings.part(Reading)
    listing, surveys, legend = surveyed(listing, reading)
    table, parts, problems = matched(legend, task), dict[int, Tallies](), list[str]()
    contents = with_progress(listing.contents(), listing.count, "Scoring")
    seen = []
    for item, (content, survey) in enumerate(zip(contents, surveys, strict=True)):
        try:
            rows = predictor.conformed(image := listing.decode(content, task.reading_version))
        except ValueError as error:
            problems.append(f"{listing.name(item)}: {printable(str(error))}")
            continue
        truth = mask_of(survey, legend, survey.size)
        parts[item] = tallied(predictor.outline(rows), *truth, table, task)
        seen.append(_trained_on(predictor.bundle, as_decoded(image)))
    report(problems, settings.skip_bad)
    if not parts:
        raise InputError(f"None of the images in {settings.data} can be read.")
    groups = listing.groups_by(settings.group_by)
    groups = np.array(list(parts)) if groups is None else groups[list(parts)]
    tallies = Tallies.joined(list(parts.values()))
    notes = [*listing.notes, *filter(None, [legend.note])]
    if any(seen):
        new = tallies.take(~np.array(seen))
        others = {"dice": new.metrics(task, np.zeros(len(new))).get("dice")} if len(new) else {}
        notes.append(trained_note(sum(seen), len(seen), others))
    for note in notes:
        log.warning(note)
    metrics, notes = tallies.metrics(task, groups), [listing.understood, *notes]
    return Evaluation(len(parts), metrics, {}, problems, {}, notes, tallies.by_class(task))


def _trained_on(bundle: Bundle, image: Decoded) -> bool:
    task = bundle.task
    if (
        bundle.trained is None
        or np.greater(zoomed(image.pixels.shape[1:3], task.zoom or 1), task.shape[1:]).any()
    ):
        return False
    try:
        return as_stored(to_rows(image, task), str(task.dtype))[1] in bundle.trained
    except ValueError:  # it has other channels
        return False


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
