"""Measuring a model on labelled images and on unknown ones."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ltood import events
from ltood.data.files import ImageFiles, StrPath
from ltood.data.grids import name_of
from ltood.data.labelled import Labelled, read_labelled
from ltood.errors import LtoodError, some
from ltood.gate.calibration import Calibration
from ltood.gate.rates import DEFAULT_KEEP
from ltood.inference import metrics, outcomes
from ltood.inference.deciding import Decider
from ltood.inference.figures import ClassResult, Confusion, Detection, Evaluation, Group, Histogram, OperatingPoint
from ltood.inference.recognizer import Recognizer
from ltood.inference.scoring import Scoring
from ltood.inference.specimens import labelled_groups
from ltood.inference.uncertainty import FEW_GROUPS, Estimate, estimate
from ltood.inference.verdicts import Options, Result

TPR_POINTS = (0.98, 0.95, 0.9, 0.8)
FPR_POINTS = (0.0001, 0.001, 0.01, 0.1)
GALLERY_SIZE = 24
MATRIX_CLASSES = 12
UNSEEN, EXCLUDED = "unseen classes", "excluded classes"


def evaluate(model: Recognizer, data: Labelled, ood: Sequence[StrPath], options: Options) -> Evaluation:
    examples, group_of = read_labelled(data), None
    if options.group_by is not None:
        examples, group_of = labelled_groups(examples, options.group_by, ood)
    scoring = Scoring(model, options, cached=True, label_all=True, group_of=group_of)
    decider, classes = scoring.decider, set(model.classes)
    gating = Options(options.keep, views=options.views if options.only else 1, only=options.only)
    gating = replace(gating, taxonomy=options.taxonomy, group_by=options.group_by)
    gate_only = Scoring(model, gating, cached=True, group_of=group_of)
    numbers = {name: k for k, name in enumerate(model.classes) if decider.allowed is None or decider.allowed[k]}
    # A fixed shuffle: in class order, an online prior would be told the answers.
    order = np.random.default_rng(0).permutation(len(examples))
    known = [examples[row] for row in order if examples[row].label in numbers]
    if not known:
        raise LtoodError(
            f"no class in {name_of(data)} is one of the model's ({some(numbers)}); classes are matched by name"
        )
    names = [Path(folder).resolve().name for folder in ood]
    unknown_paths: dict[str, ImageFiles | list[str]] = {
        name if names.count(name) == 1 and name != "known" else f"{folder}/": ImageFiles([folder])
        for name, folder in zip(names, ood)
    }
    if unseen := [example for example in examples if example.label not in classes]:
        events.warn(
            f"Counted as unknown, since the model never saw them: {some(sorted({one.label for one in unseen}))}."
        )
        unknown_paths[UNSEEN] = [example.path for example in unseen]
    if excluded := [one.path for one in examples if one.label in classes and one.label not in numbers]:
        unknown_paths[EXCLUDED] = excluded
    model.calibration.warn_if_short(options.keep)

    trained = {digest for member in model.members for digest in member.record.split.trained.digests}
    results, copies = [], 0
    for judged in scoring.label(events.track(scoring.judge(one.path for one in known), "Test images", len(known))):
        results.append(judged.result)
        copies += judged.digest in trained
    if copies:
        events.warn(f"{copies} test images are copies of training images, so these figures flatter the model.")
    unknown = {
        name: list(events.track(gate_only.run(paths), name, len(paths))) for name, paths in unknown_paths.items()
    }

    everything = (result for part in (results, *unknown.values()) for result in part)
    unreadable = {str(result.path): str(result.error) for result in everything if result.status == "error"}
    read = [one for one, result in zip(known, results) if result.status != "error"]
    labels = np.array([numbers[one.label] for one in read], int)
    groups = np.unique([one.group or one.path for one in read], return_inverse=True)[1]
    results, unknown = _readable(results, name_of(data)), {name: _readable(unknown[name], name) for name in unknown}
    evaluation = _summarise(model, decider, labels, groups, results, unknown)
    evaluation.unreadable = unreadable
    _add_outcomes(evaluation, decider, labels, {"known": results, **unknown}, {one.path: one.label for one in examples})
    return evaluation


def _add_outcomes(
    evaluation: Evaluation,
    decider: Decider,
    labels: np.ndarray,
    sets: dict[str, list[Result]],
    label_of: dict[str, str],
) -> None:
    """The figures that only some options have."""
    options, known = decider.options, sets["known"]
    truths = {name: [label_of.get(str(one.path), "") for one in part] for name, part in sets.items()}
    if options.prior == "estimate":
        evaluation.counts = decider.counts()
        evaluation.estimated_counts = {name: count.images for name, count in evaluation.counts.items()}
    if options.max_error is not None:
        weights = np.ones(len(labels))  # an adaptive prior follows the images as they are
        if options.prior not in ("estimate", "online"):
            weights = (1 if decider.mix is None else decider.mix[labels]) / np.bincount(labels)[labels]
        evaluation.review = outcomes.review_figures(known, truths["known"], weights, options.max_error, decider.passed)
    if taxonomy := decider.taxonomy:
        evaluation.ranks = outcomes.rank_figures(taxonomy, known, truths["known"])
        evaluation.names = {name: outcomes.naming(taxonomy, part, truths[name]) for name, part in sets.items()}
    if options.group_by is not None:
        evaluation.group_verdicts = outcomes.group_verdicts(known, truths["known"])


def _readable(results: list[Result], name: str) -> list[Result]:
    if all(result.status == "error" for result in results):
        raise LtoodError(f"no image in {name} could be read, starting with {results[0].path}: {results[0].error}")
    return [result for result in results if result.status != "error"]


def _summarise(
    model: Recognizer,
    decider: Decider,
    labels: np.ndarray,
    groups: np.ndarray,
    results: list[Result],
    unknown: dict[str, list[Result]],
) -> Evaluation:
    numbers = {name: number for number, name in enumerate(model.classes)}
    truths = [model.classes[label] for label in labels]
    options, parts = decider.options, {"known": results, **unknown}
    scores = {name: np.array([one.ood_score for one in part]) for name, part in parts.items()}
    # An image that is taken for an excluded class is rejected at every threshold.
    beyond = max(decider.gate.steps[-1] + 1e-3, *map(np.max, scores.values()))
    scores = {name: np.where([one.p_value == 0 for one in part], beyond, scores[name]) for name, part in parts.items()}
    predicted = np.array([numbers[str(result.label)] for result in results])
    sets = None
    if options.coverage is not None:
        sets = np.array([(truth in one.candidates, len(one.candidates)) for truth, one in zip(truths, results)])
    expected = estimate(labels, labels == predicted, groups, None, len(model.classes), 0)
    confidences = np.array([one.confidence for one in results])
    evaluation = measure(model, decider.gate, options.keep, labels, predicted, confidences, scores, expected, sets)
    if options.top > 1:
        hits = [truth == one.label or truth in dict(one.alternatives) for truth, one in zip(truths, results)]
        evaluation.top_accuracy = {options.top: float(np.mean(hits))}
    mistakes = sorted(np.flatnonzero(predicted != labels), key=lambda row: -(results[row].confidence or 0))
    by_margin = np.argsort([abs((one.p_value or 0) - (1 - options.keep)) for one in results], kind="stable")
    missed = sorted(
        (one for part in unknown.values() for one in part if one.status == "known"), key=lambda one: one.ood_score or 0
    )
    mistakes = mistakes[:GALLERY_SIZE]
    borderline = [row for row in by_margin[: 2 * GALLERY_SIZE] if row not in mistakes][:GALLERY_SIZE]
    evaluation.galleries = {
        "Confident mistakes": _gallery((results[k], f"{truths[k]} taken for {results[k].label}") for k in mistakes),
        "Borderline known images": _gallery(
            (results[k], f"{truths[k]}, judged {results[k].status}") for k in borderline
        ),
        "Unknown images that passed the gate": _gallery(
            (one, f"taken for {one.label}") for one in missed[:GALLERY_SIZE]
        ),
    }
    return evaluation


def _gallery(items: Iterable[tuple[Result, str]]) -> list[tuple[str, str]]:
    return [(str(Path(str(one.path)).absolute()), caption) for one, caption in items]


def held_out_evaluation(model: Recognizer, keep: float = DEFAULT_KEEP) -> Evaluation:
    """The model on its calibration images. They set the threshold, so the overall rejection rate is no test."""
    held = model.calibration
    correct, classes = held.labels == held.predicted, len(model.classes)
    expected = estimate(held.labels, correct, held.groups, model.counts, classes, held.optimism)
    result = measure(model, held, keep, held.labels, held.predicted, held.confidences, {"known": held.scores}, expected)
    result.unmeasured_classes = [model.classes[k] for k in np.flatnonzero(expected.class_groups < FEW_GROUPS)]
    result.estimated_catch = held.catch
    return result


def measure(
    model: Recognizer,
    gate: Calibration,
    keep: float,
    labels: np.ndarray,
    predicted: np.ndarray,
    confidences: np.ndarray,
    scores: dict[str, np.ndarray],
    expected: Estimate,
    sets: np.ndarray | None = None,
) -> Evaluation:
    """`scores` holds the known images first, then each unknown set. `sets` holds each image's hit and size."""
    classes, counts, correct = model.classes, model.counts, labels == predicted
    per_image = {"rejected": gate.rejects(scores["known"], keep)}
    if sets is not None:
        per_image |= {"coverage": sets[:, 0], "set_size": sets[:, 1]}
    per_class = {name: metrics.class_averages(labels, values, len(classes)) for name, values in per_image.items()}
    per_class["accuracy"] = expected.class_accuracies
    tested = np.bincount(labels, minlength=len(classes))

    def group(mask: np.ndarray) -> Group:
        means = {name: float(values[mask & (tested > 0)].mean()) for name, values in per_class.items()}
        return Group(classes=int(tested[mask].astype(bool).sum()), **means)

    overall, bins = group(tested > 0), metrics.reliability(confidences, correct)
    confusions = Counter(zip(labels[~correct].tolist(), predicted[~correct].tolist()))
    return Evaluation(
        keep=keep,
        images=len(labels),
        accuracy=float(correct.mean()),
        balanced_accuracy=expected.accuracy,
        balanced_accuracy_interval=expected.interval,
        rejected=overall.rejected,
        rejected_rarest_third=metrics.mean_or_none(per_class["rejected"][metrics.rarest_third(counts)]),
        coverage=overall.coverage,
        set_size=overall.set_size,
        groups={
            name: group(mask) if tested[mask].any() else None for name, mask in metrics.size_groups(counts).items()
        },
        classes=[
            ClassResult(
                name=classes[k],
                training_images=counts[k],
                test_images=int(tested[k]),
                test_groups=expected.class_groups[k],
                accuracy=per_class["accuracy"][k],
                accuracy_interval=tuple(expected.class_intervals[k]),
                rejected=per_class["rejected"][k],
            )
            for k in np.flatnonzero(tested)
        ],
        confusions=[(classes[true], classes[given], images) for (true, given), images in confusions.most_common(20)],
        confusion_matrix=_confusion(classes, labels, predicted, expected.class_accuracies),
        calibration_error=metrics.calibration_error(bins),
        reliability=bins,
        histogram=Histogram.of(scores, gate.threshold(keep)),
        ood={name: _at_keep(gate, keep, scores["known"], correct, scores[name]) for name in list(scores)[1:]},
    )


def _at_keep(gate: Calibration, keep: float, known: np.ndarray, correct: np.ndarray, unknown: np.ndarray) -> Detection:
    return detection(known, correct, unknown, float(gate.rejects(unknown, keep).mean()), gate)


def _confusion(classes: list[str], labels: np.ndarray, predicted: np.ndarray, accuracies: np.ndarray) -> Confusion:
    """Of many classes: the worst, each followed by the label that it is most often mistaken for."""
    shown = np.union1d(labels, predicted).tolist()
    if len(shown) > MATRIX_CLASSES:
        worst = np.argsort(np.nan_to_num(accuracies, nan=2), kind="stable")[:MATRIX_CLASSES].tolist()
        rivals = [Counter(predicted[(labels == k) & (predicted != k)].tolist()).most_common(1) for k in worst]
        pairs = ([k, *(label for label, _ in rival)] for k, rival in zip(worst, rivals))
        shown = list(dict.fromkeys(k for pair in pairs for k in pair))[:MATRIX_CLASSES]
    places = np.full(len(classes), len(shown))
    places[shown] = np.arange(len(shown))
    images = np.zeros((len(shown) + 1,) * 2, int)
    np.add.at(images, (places[labels], places[predicted]), 1)
    columns = len(shown) + bool(images[-1].any() or images[:, -1].any())
    return Confusion(classes=[classes[k] for k in shown], images=images[:-1, :columns].tolist())


def keep_for(gate: Calibration, score: float) -> float | None:
    """The highest --keep, in few digits, that rejects this score. None if none does."""
    p_value = float(gate.p_values(np.asarray(score))) * (1 + 1e-9)
    digits = 2 - math.floor(math.log10(p_value))
    return round(math.floor((1 - p_value) * 10**digits) / 10**digits, digits) if p_value < 0.999 else None


def detection(
    known: np.ndarray, correct: np.ndarray, unknown: np.ndarray, caught: float, gate: Calibration | None = None
) -> Detection:
    roc = metrics.Roc.of(known, unknown)

    def point(row: int) -> OperatingPoint:
        accepted = known < roc.thresholds[row]
        accuracy = float(correct[accepted].mean()) if accepted.any() else None
        keep = None if gate is None else keep_for(gate, roc.thresholds[row]) if row else 1.0
        return OperatingPoint(
            tpr=roc.tpr[row], fpr=roc.fpr[row], accuracy=accuracy, coverage=float(accepted.mean()), keep=keep
        )

    drawn = np.unique(np.linspace(0, len(roc.thresholds) - 1, 200).astype(int))
    return Detection(
        images=len(unknown),
        auroc=roc.auroc(),
        aupr=roc.aupr(),
        caught=caught,
        fpr95_known_rejected=roc.fpr[roc.at_tpr(0.95)],
        fpr95_unknown_accepted=1 - roc.tpr[roc.at_fpr(0.05)],
        at_tpr={f"{rate:g}": point(roc.at_tpr(rate)) for rate in TPR_POINTS},
        at_fpr={f"{rate:g}": point(roc.at_fpr(rate)) for rate in FPR_POINTS},
        curve=list(zip(roc.fpr[drawn].round(4).tolist(), roc.tpr[drawn].round(4).tolist())),
    )
