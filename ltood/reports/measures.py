"""Reports on a model's quality: an evaluation, a saved model, a comparison."""

import math
from typing import TYPE_CHECKING

import numpy as np

from ltood.errors import some
from ltood.inference import metrics
from ltood.inference.evaluation import held_out_evaluation
from ltood.inference.figures import ClassResult, Detection, Evaluation, Group, Histogram
from ltood.network.licences import licence_of
from ltood.recipes import differences
from ltood.reports.blocks import Bars, Block, Gallery, Matrix, Plot, Table, Text, limited, percent, unreadable_files
from ltood.reports.outcomes import counts_report, outcomes_report, review_costs_report
from ltood.workflows.changes import Changes

if TYPE_CHECKING:
    from ltood.inference.model import Model
    from ltood.inference.recognizer import Member
    from ltood.workflows.compare import Comparison

FEW_CLASSES = 20  # up to this many are each shown after training


def evaluation_report(result: Evaluation) -> list[Block]:
    tops = "".join(f" Top-{k} accuracy {percent(share)}%." for k, share in result.top_accuracy.items())
    detection = _detection_tables(result.ood)
    blocks: list[Block] = [
        Text(
            f"{result.images:,} known images: accuracy {percent(result.accuracy)}%, balanced accuracy "
            f"{percent(result.balanced_accuracy)}%, calibration error {percent(result.calibration_error)}%.{tops}"
        ),
        *outcomes_report(result),
        _group_table(result),
        *detection[:1],
        histogram_bars(result.histogram),
        _class_chart(result),
    ]
    if result.ood:
        curves = {"chance": [(0.0, 0.0), (1.0, 1.0)]} | {name: found.curve for name, found in result.ood.items()}
        blocks.append(Plot("ROC curves", ("known images rejected", "unknown images caught"), curves))
    worst = sorted((one for one in result.classes if one.accuracy < 1), key=lambda one: one.accuracy)
    blocks += _class_table("Worst classes", worst[:8]) + _confusions(result)
    bins = [
        (f"{'█' * round(20 * right):░<20}", percent(said), percent(right), str(n))
        for n, said, right in result.reliability
    ]
    blocks.append(Table("Reliability", ["accuracy", "confidence %", "accuracy %", "images"], bins, pictured=True))
    reliability = {"measured": [point[1:] for point in result.reliability], "ideal": [(0.0, 0.0), (1.0, 1.0)]}
    blocks.append(Plot("Reliability", ("confidence", "accuracy"), reliability))
    blocks += detection[1:] + counts_report(result.counts, result.group_verdicts is not None)
    blocks += [Gallery(title, items) for title, items in result.galleries.items()]
    return blocks + unreadable_files(result.unreadable)


def _class_chart(result: Evaluation) -> Plot:
    points = {"classes": [(float(one.training_images), one.accuracy) for one in result.classes]}
    names = [one.name for one in result.classes]
    return Plot("Accuracy against class size", ("training images", "accuracy"), points, joined=False, labels=names)


def _class_table(title: str, classes: list[ClassResult]) -> list[Block]:
    rows = [
        (c.name, str(c.training_images), str(c.test_images), percent(c.accuracy))
        + (_between(c.accuracy_interval), percent(c.rejected))
        for c in classes
    ]
    return limited(title, ["class", "training images", "images", "accuracy %", "90% interval", "rejected %"], rows)


def _confusions(result: Evaluation) -> list[Block]:
    """The matrix, and a list of the commonest if it leaves classes out."""
    pairs = [(true, given, str(images)) for true, given, images in result.confusions[:8]]
    listed = limited("Commonest confusions", ["class", "taken for", "images"], pairs, text=2)
    if not (matrix := result.confusion_matrix):
        return listed
    whole = {one.name for one in result.classes} <= set(matrix.classes)
    title = "Confusion matrix" + " of the worst classes" * (not whole) + ": true class by row, label by column"
    return [*([] if whole else listed), Matrix(title, matrix.classes, matrix.images)]


def _group_table(result: Evaluation) -> Table:
    with_sets = result.coverage is not None
    overall = Group(classes=len(result.classes), accuracy=result.balanced_accuracy, rejected=result.rejected)
    overall.coverage, overall.set_size = result.coverage, result.set_size
    columns = ["training images", "classes", "accuracy %", "rejected %"] + ["coverage %", "set size"] * with_sets
    rows = []
    for name, group in {**result.groups, "all": overall}.items():
        cells = [str(group.classes), percent(group.accuracy), percent(group.rejected)] if group else ["0", "-", "-"]
        cells += [percent(group.coverage), f"{group.set_size or 0:.1f}"] if group else ["-", "-"]
        rows.append([metrics.GROUP_NAMES.get(name, name), *cells][: len(columns)])
    rows.append(["rarest third", "", "", percent(result.rejected_rarest_third), "", ""][: len(columns)])
    return Table(f"Known images, mean over classes, at --keep {result.keep:g}", columns, rows)


def _detection_tables(sets: dict[str, Detection]) -> list[Block]:
    columns = ["set", "images", "AUROC", "AUPR", "caught %", "FPR95: known rejected", "FPR95: unknown accepted"]
    figures = ("auroc", "aupr", "caught", "fpr95_known_rejected", "fpr95_unknown_accepted")
    rows = [[name, str(one.images), *(percent(getattr(one, key)) for key in figures)] for name, one in sets.items()]
    blocks = limited("Unknown images", columns, rows, len(rows))
    for name, one in sets.items():
        points = {f"{kind} {rate}": at[rate] for kind, at in (("TPR", one.at_tpr), ("FPR", one.at_fpr)) for rate in at}
        rows = [
            [at, str(p.keep or "-"), *map(percent, (p.tpr, p.fpr, p.accuracy, p.coverage))] for at, p in points.items()
        ]
        blocks.append(
            Table(f"Other thresholds for {name}", ["at", "--keep", "TPR %", "FPR %", "accuracy %", "coverage %"], rows)
        )
    return blocks


def histogram_bars(histogram: Histogram) -> Bars:
    low, high, threshold = histogram.edges[0], histogram.edges[-1], histogram.threshold
    marker = None if threshold is None else min(1.0, max(0.0, (threshold - low) / (high - low)))
    series = {name: [float(count) for count in counts] for name, counts in histogram.counts.items()}
    return Bars("OOD scores", series, (f"{low:.1f} familiar", f"unfamiliar {high:.1f}"), marker)


def model_summary(model: "Model") -> list[Block]:
    held = held_out_evaluation(model)
    each = _class_table(f"Held-out images, at --keep {held.keep:g}", sorted(held.classes, key=lambda one: one.accuracy))
    table = each if len(model.classes) <= FEW_CLASSES else [_group_table(held)]
    return [*_promises(model, held), *table, *unreadable_files(model.unreadable, len(model.unreadable))]


def _promises(model: "Model", held: Evaluation) -> list[Block]:
    counts, whose = model.counts, "Balanced" if model.jointly_calibrated else "The first member's balanced"
    lines = [
        f"{len(counts):,} classes of {counts.min():,} to {counts.max():,} images, {counts.sum():,} in all. "
        f"{whose} accuracy on {held.images:,} held-out images: {percent(held.balanced_accuracy)}%.",
        f"Expect {_between(held.balanced_accuracy_interval)}% on new images like these, as a mean over classes. "
        "That does not cover a new camera or site.",
    ]
    if few := held.unmeasured_classes:
        lines.append(f"Too few independent images to measure: {some(few, 12)}.")
    return list(map(Text, lines))


def _between(interval: tuple[float, float] | None) -> str:
    return f"{math.floor(100 * interval[0])} to {math.ceil(100 * interval[1])}" if interval else "-"


def model_report(model: "Model", held: Evaluation) -> list[Block]:
    blocks = _promises(model, held)
    if held.estimated_catch is not None:
        blocks.append(
            Text(
                f"When known classes are left out of the index, the gate catches {held.estimated_catch:.0%} of their "
                f"images at --keep {held.keep:g}. The network learnt these, so new classes may be caught less "
                "often; with a tuned backbone, far less."
            )
        )
    for number, member in enumerate(model.members, 1):
        config, recipe = member.predictor.config, member.record.recipe
        title = f"Member {number}: " * (len(model.members) > 1) + "The recipe, and settings that differ from it"
        changed = {"recipe": recipe, "backbone": config.backbone} | differences(config, recipe)
        blocks += [
            Text(f"The model holds the weights of {config.backbone}. Their licence: {licence_of(config)}."),
            Table(title, ["key", "value"], [(key, str(value)) for key, value in changed.items()], 2),
            _geometry(member),
        ]
    blocks.append(Text("The rest is measured on the held-out images, which also set the threshold."))
    return (
        blocks + review_costs_report(held.review_costs) + evaluation_report(held) + unreadable_files(model.unreadable)
    )


def _geometry(member: "Member") -> Table:
    """What imbalance does to a network: rare classes tend to get short weights."""
    figures = {
        "weight norm": member.predictor.branches.main.classifier.get_parameter("weight")
        .detach()
        .norm(dim=1)
        .cpu()
        .numpy(),
        "similarity within a class": member.predictor.index.cohesion.cpu().numpy(),
    } | ({"curriculum level": np.array(member.record.levels, float)} if member.record.levels else {})
    rows = []
    for name, mask in metrics.size_groups(np.array(member.record.class_sizes)).items():
        means = (metrics.mean_or_none(values[mask]) for values in figures.values())
        rows.append([metrics.GROUP_NAMES[name], *("-" if mean is None else f"{mean:.2f}" for mean in means)])
    return Table("The main branch by class size", ["training images", *figures], rows)


def comparison_report(comparison: "Comparison") -> list[Block]:
    variants = comparison.variants
    names = {"balanced": "balanced", "spread": "±", "many": "many", "medium": "medium", "few": "few", "auroc": "AUROC"}
    names |= {"test_balanced": "test balanced"}
    shown = [key for key in names if any(getattr(variant, key) is not None for variant in variants)]
    rows = [
        [*variant.settings.values(), *(percent(getattr(variant, key)) for key in shown), f"{variant.seconds:.0f}"]
        + ["best" if variant is variants[0] else "within noise" if variant.within_noise else "worse"]
        for variant in variants
    ]
    keys = list(variants[0].settings)
    columns = [*keys, *(names[key] for key in shown), "seconds", "verdict"]
    return [
        Table(f"Ranked on validation images, in %, mean of {comparison.seeds} seed(s)", columns, rows, len(keys)),
        *unreadable_files(comparison.unreadable),
        Text(f"Train the best with: {comparison.command}"),
    ]


def changes_report(changed: Changes) -> list[Block]:
    rows = [
        (
            one.name,
            str(one.images_before),
            str(one.images_after),
            percent(one.accuracy_before),
            percent(one.accuracy_after),
        )
        for one in changed.classes
        if (one.images_before, one.accuracy_before) != (one.images_after, one.accuracy_after)
    ]
    return [
        *limited("What changed", ["class", "images before", "after", "accuracy % before", "after"], rows, 30),
        Text(
            f"On the {changed.images:,} images that both models held out, balanced accuracy went from "
            f"{percent(changed.accuracy_before)}% to {percent(changed.accuracy_after)}%."
            + " A change of that size can be chance."
            * changed.within_noise
        ),
    ]
