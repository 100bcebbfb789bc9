"""Reports on images: a data set, a scored folder, one verdict, discovered groups."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ltood.errors import some
from ltood.inference import metrics
from ltood.reports.blocks import (
    Bars,
    Block,
    Gallery,
    HeatMap,
    Table,
    Text,
    limited,
    percent,
    unless_pictured,
    unreadable_files,
)

if TYPE_CHECKING:
    from ltood.workflows.discover import Discovery
    from ltood.workflows.explain import Explanation
    from ltood.workflows.inspect import Inspection
    from ltood.workflows.score_files import Tally

SHOWN = 48
CURVE_WIDTH = 60


def inspection_report(found: "Inspection", limit: int = 20) -> list[Block]:
    counts = np.array(list(found.class_sizes.values()), int)
    blocks: list[Block] = [Text(f"{counts.sum():,} readable images in {len(counts):,} classes.")]
    if len(counts):
        curve = counts[np.arange(CURVE_WIDTH) * len(counts) // CURVE_WIDTH]
        curve[-1] = counts[-1]
        groups = metrics.size_groups(counts)
        rows = [(metrics.GROUP_NAMES[name], str(mask.sum()), str(counts[mask].sum())) for name, mask in groups.items()]
        rarest = list(found.class_sizes.items())[::-1]
        blocks += [
            Bars(
                "Class sizes, on a log scale", {"images": np.log1p(curve).tolist()}, (str(counts[0]), str(counts[-1]))
            ),
            Table("Classes by size", ["images per class", "classes", "images"], rows),
            *unless_pictured(
                limited("Rarest classes", ["class", "images"], [(name, str(size)) for name, size in rarest], 8)
            ),
            Gallery("The rarest classes", [(found.samples[name], f"{name}: {size}") for name, size in rarest[:24]]),
        ]
    if suspects := found.suspects:
        copies, wrong, strays = suspects.duplicates, suspects.wrong_labels, suspects.strays
        blocks += [
            Text(f"{len(copies)} near-duplicate pairs, {len(wrong)} likely wrong labels, {len(strays)} strays."),
            *unless_pictured(limited("Near-duplicates", ["image", "copy"], copies, limit, 2)),
            Gallery(
                "Near-duplicates, in pairs",
                [(path, f"pair {k}") for k, pair in enumerate(copies[:SHOWN], 1) for path in pair],
            ),
            *unless_pictured(limited("Likely wrong labels", ["image", "label", "looks like"], wrong, limit, 3)),
            Gallery(
                "Likely wrong labels", [(w.path, f"{w.label}, looks like {w.suggestion}") for w in wrong[: 2 * SHOWN]]
            ),
            *unless_pictured(
                limited("Strays", ["image", "label"], [(one.path, one.label) for one in strays], limit, 2)
            ),
            Gallery("Strays", [(one.path, one.label) for one in strays[:SHOWN]]),
        ]
        if suspects.unjudged:
            names = some(suspects.unjudged, 12)
            blocks.append(
                Text(f"The backbone mistakes these classes too often to check the labels near them: {names}.")
            )
    return blocks + unreadable_files(found.unreadable, max(50, limit))


def score_summary(tally: "Tally") -> list[Block]:
    from ltood.reports.outcomes import counts_report

    known, unknown, errors = (tally.statuses[status] for status in ("known", "unknown", "error"))
    blocks: list[Block] = [
        Text(f"{known + unknown + errors:,} images: {known:,} known, {unknown:,} unknown, {errors:,} unreadable.")
    ]
    if tally.marks:
        blocks.append(Text(f"Marked for review: {tally.marks[True]:,} of the known images."))
    if tally.rejects_too_many and tally.keep:
        blocks.append(
            Text(
                f"{unknown / (known + unknown):.0%} were rejected, where known images give about {1 - tally.keep:.0%}. "
                "The folder holds many new things (group them with ltood discover), or it differs from the training "
                "images (label some of it and run ltood calibrate)."
            )
        )
    return blocks + counts_report(tally.counts, tally.grouped)


def scores_report(tally: "Tally") -> list[Block]:
    from ltood.inference.figures import Histogram
    from ltood.reports.measures import histogram_bars

    blocks, scores = score_summary(tally), {name: np.array(values) for name, values in tally.scores.items() if values}
    if scores:
        blocks.append(histogram_bars(Histogram.of(scores, scores["known"].max() if len(scores) == 2 else math.inf)))
    rows = [(label, str(count), percent(count / tally.labels.total())) for label, count in tally.labels.most_common()]
    blocks += limited("Labels", ["class", "images", "share %"], rows, 100)
    shown: set[str] = set()
    for title, heap in tally.examples.items():
        items = [item[1:] for item in sorted(heap, reverse=True) if item[1] not in shown]
        blocks.append(Gallery(title, items))
        shown.update(path for path, _ in items)
    return blocks + limited("First unreadable files", ["file", "cause"], list(tally.errors.items()), text=2)


def explanation_report(why: "Explanation") -> list[Block]:
    result = why.result
    verdict = f"Known: {result.label}, with confidence {result.confidence:.0%}." if result.label else "Unknown."
    others = "".join(f" Else {label} ({chance:.0%})." for label, chance in result.alternatives if chance >= 0.01)
    parts = [*why.parts.items(), ("OOD score", result.ood_score), (f"threshold at --keep {why.keep:g}", why.threshold)]
    return [
        Text(f"{verdict}{others} p = {result.p_value:.3f}: that share of known images look at least this unfamiliar."),
        _the_image(why),
        Table(
            "Parts of the score (0 is typical)", ["part", "value"], [(name, f"{value:+.2f}") for name, value in parts]
        ),
        Table(
            "Nearest classes", ["class", "similarity"], [(one.label, f"{one.similarity:.2f}") for one in why.classes]
        ),
        Gallery("Nearest training images", [(one.path, f"{one.label}, {one.similarity:.2f}") for one in why.images]),
        Table(
            "Nearest training images",
            ["class", "file", "similarity"],
            [(one.label, one.path, f"{one.similarity:.2f}") for one in why.images],
            text_columns=2,
            pictured=True,
        ),
    ]


def _the_image(why: "Explanation") -> Block:
    from ltood.inference.heat import overlay

    path, label = why.result.path, why.result.label
    if path and why.heat is not None:
        return HeatMap(
            f"Where it looks like {label or 'the likeliest known class'} (yellow is most)", path, overlay(why.heat)
        )
    return Gallery("The image", [(path, label or "unknown")] if path else [])


def discovery_report(found: "Discovery") -> list[Block]:
    grouped = sum(len(group.paths) for group in found.groups) - found.borderline
    rows = [
        (group.name, ", ".join(Path(path).name for path in group.paths[:3]), group.nearest_class)
        + (f"{group.similarity:.2f}", str(len(group.paths)))
        for group in found.groups
    ]
    summary = (
        f"{found.accepted:,} images were accepted. "
        f"Of the rest, {grouped:,} form {len(rows)} groups and {len(found.strays):,} are strays."
    )
    if found.borderline:
        summary += f" The groups also hold {found.borderline:,} unfamiliar images from just inside the gate."
    elif found.accepted and not rows:
        summary += " The images just inside the gate form none either. Lower --keep, to 0.6 say, to look further in."
    return [
        Text(summary),
        *limited("Groups", ["group", "typical images", "nearest known class", "similarity", "images"], rows, 100, 3),
        *(
            Gallery(f"{one.name}: {len(one.paths)} images", [(path, "") for path in one.paths[:8]])
            for one in found.groups[:100]
        ),
        Gallery("Strays", [(path, "") for path in found.strays[:SHOWN]]),
        *unreadable_files(found.unreadable),
    ]
