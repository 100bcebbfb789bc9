"""Measuring a model on labelled images and on unknown ones."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from ltood import events
from ltood.data.files import ImageFiles, StrPath
from ltood.data.grids import name_of
from ltood.data.labelled import Labelled, read_labelled
from ltood.errors import LtoodError, some
from ltood.gate.rates import DEFAULT_KEEP
from ltood.inference import metrics
from ltood.inference.recognizer import Recognizer
from ltood.inference.scoring import Scoring
from ltood.inference.uncertainty import FEW_GROUPS, Estimate, estimate
from ltood.inference.verdicts import Options, Result

TPR_POINTS = (0.98, 0.95, 0.9, 0.8)
FPR_POINTS = (0.0001, 0.001, 0.01, 0.1)
GALLERY_SIZE = 24
HISTOGRAM_BINS = 40
UNSEEN = "unseen classes"


class Group(BaseModel):
    """Means over the classes of one size group that have test images."""

    classes: int
    accuracy: float
    rejected: float
    coverage: float | None = None
    set_size: float | None = None


class ClassResult(BaseModel):
    name: str
    training_images: int
    test_images: int
    test_groups: int | None = None  # sets of related images
    accuracy: float
    accuracy_interval: tuple[float, float] | None = None
    rejected: float


class OperatingPoint(BaseModel):
    tpr: float
    fpr: float
    accuracy: float | None  # among the known images still accepted
    coverage: float  # the share of known images still accepted


class Detection(BaseModel):
    images: int
    auroc: float
    aupr: float
    caught: float  # by the model's own threshold
    fpr95_known_rejected: float  # when 95% of unknown images are caught
    fpr95_unknown_accepted: float  # when 95% of known images are accepted
    at_tpr: dict[str, OperatingPoint]
    at_fpr: dict[str, OperatingPoint]
    curve: list[tuple[float, float]]


class Histogram(BaseModel):
    edges: list[float]
    counts: dict[str, list[int]]
    threshold: float | None

    @classmethod
    def of(cls, scores: dict[str, np.ndarray], threshold: float) -> "Histogram":
        edges = np.histogram_bin_edges(np.concatenate(list(scores.values())).astype(float), HISTOGRAM_BINS)
        counts = {name: np.histogram(values, edges)[0].tolist() for name, values in scores.items()}
        return cls(edges=edges.tolist(), counts=counts, threshold=threshold if np.isfinite(threshold) else None)


class Evaluation(BaseModel):
    """Shares are from 0 to 1. Accuracy counts every known image, accepted or not."""

    kind: Literal["ltood-evaluation"] = "ltood-evaluation"
    keep: float
    images: int
    accuracy: float
    balanced_accuracy: float
    balanced_accuracy_interval: tuple[float, float] | None = None  # 90%
    unmeasured_classes: list[str] = []  # with too few independent held-out images
    estimated_catch: float | None = None  # of new classes' images, from leaving known classes out
    top_accuracy: dict[int, float] = {}
    rejected: float  # mean over classes
    rejected_rarest_third: float | None
    coverage: float | None = None
    set_size: float | None = None
    groups: dict[str, Group | None]
    classes: list[ClassResult]
    confusions: list[tuple[str, str, int]]  # true label, given label, images
    calibration_error: float
    reliability: list[tuple[int, float, float]]  # images, confidence, accuracy
    histogram: Histogram
    ood: dict[str, Detection] = {}
    galleries: dict[str, list[tuple[str, str]]] = {}  # path, caption
    estimated_counts: dict[str, float] = {}
    unreadable: dict[str, str] = {}


def evaluate(model: Recognizer, data: Labelled, ood: Sequence[StrPath], options: Options) -> Evaluation:
    scoring = Scoring(model, options, cached=True, label_all=True)
    gate_only = Scoring(model, Options(options.keep), cached=True)
    numbers = {name: number for number, name in enumerate(model.classes)}
    examples = read_labelled(data)
    # A fixed shuffle: in class order, an online prior would be told the answers.
    order = np.random.default_rng(0).permutation(len(examples))
    known = [examples[row] for row in order if examples[row].label in numbers]
    if not known:
        raise LtoodError(
            f"no class in {name_of(data)} is one of the model's ({some(model.classes)}); classes are matched by name"
        )
    names = [Path(folder).resolve().name for folder in ood]
    unknown_paths: dict[str, ImageFiles | list[str]] = {
        name if names.count(name) == 1 and name != "known" else f"{folder}/": ImageFiles([folder])
        for name, folder in zip(names, ood)
    }
    if unseen := [example for example in examples if example.label not in numbers]:
        events.warn(
            f"Counted as unknown, since the model never saw them: {some(sorted({one.label for one in unseen}))}."
        )
        unknown_paths[UNSEEN] = [example.path for example in unseen]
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
    evaluation = _summarise(
        model,
        options,
        labels,
        np.unique([one.group or one.path for one in read], return_inverse=True)[1],
        _readable(results, name_of(data)),
        {name: _readable(part, name) for name, part in unknown.items()},
    )
    evaluation.unreadable = unreadable
    if options.prior == "estimate":
        evaluation.estimated_counts = dict(zip(model.classes, scoring.expected_counts.tolist()))
    return evaluation


def _readable(results: list[Result], name: str) -> list[Result]:
    if all(result.status == "error" for result in results):
        raise LtoodError(f"no image in {name} could be read, starting with {results[0].path}: {results[0].error}")
    return [result for result in results if result.status != "error"]


def _summarise(
    model: Recognizer,
    options: Options,
    labels: np.ndarray,
    groups: np.ndarray,
    results: list[Result],
    unknown: dict[str, list[Result]],
) -> Evaluation:
    numbers = {name: number for number, name in enumerate(model.classes)}
    truths = [model.classes[label] for label in labels]
    scores = {name: np.array([one.ood_score for one in part]) for name, part in {"known": results, **unknown}.items()}
    predicted = np.array([numbers[str(result.label)] for result in results])
    sets = None
    if options.coverage is not None:
        sets = np.array([(truth in one.candidates, len(one.candidates)) for truth, one in zip(truths, results)])
    expected = estimate(labels, labels == predicted, groups, None, len(model.classes), 0)
    confidences = np.array([one.confidence for one in results])
    evaluation = measure(model, options.keep, labels, predicted, confidences, scores, expected, sets)
    if options.top > 1:
        hits = [truth == one.label or truth in dict(one.alternatives) for truth, one in zip(truths, results)]
        evaluation.top_accuracy = {options.top: float(np.mean(hits))}
    mistakes = sorted(np.flatnonzero(predicted != labels), key=lambda row: -(results[row].confidence or 0))
    borderline = np.argsort([abs((one.p_value or 0) - (1 - options.keep)) for one in results], kind="stable")
    missed = sorted(
        (one for part in unknown.values() for one in part if one.status == "known"), key=lambda one: one.ood_score or 0
    )
    galleries = {
        "Confident mistakes": [
            (results[row], f"{truths[row]} taken for {results[row].label}") for row in mistakes[:GALLERY_SIZE]
        ],
        "Borderline known images": [
            (results[row], f"{truths[row]}, judged {results[row].status}") for row in borderline[:GALLERY_SIZE]
        ],
        "Unknown images that passed the gate": [(one, f"taken for {one.label}") for one in missed[:GALLERY_SIZE]],
    }
    evaluation.galleries = {
        title: [(str(Path(str(one.path)).absolute()), caption) for one, caption in items]
        for title, items in galleries.items()
    }
    return evaluation


def held_out_evaluation(model: Recognizer, keep: float = DEFAULT_KEEP) -> Evaluation:
    """The model on its calibration images. They set the threshold, so the overall rejection rate is no test."""
    held = model.calibration
    correct, classes = held.labels == held.predicted, len(model.classes)
    expected = estimate(held.labels, correct, held.groups, model.counts, classes, held.optimism)
    result = measure(model, keep, held.labels, held.predicted, held.confidences, {"known": held.scores}, expected)
    result.unmeasured_classes = [model.classes[k] for k in np.flatnonzero(expected.class_groups < FEW_GROUPS)]
    result.estimated_catch = held.catch
    return result


def measure(
    model: Recognizer,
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
    per_image = {"rejected": model.calibration.rejects(scores["known"], keep)}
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
                test_images=tested[k],
                test_groups=expected.class_groups[k],
                accuracy=per_class["accuracy"][k],
                accuracy_interval=tuple(expected.class_intervals[k]),
                rejected=per_class["rejected"][k],
            )
            for k in np.flatnonzero(tested)
        ],
        confusions=[(classes[true], classes[given], images) for (true, given), images in confusions.most_common(20)],
        calibration_error=metrics.calibration_error(bins),
        reliability=bins,
        histogram=Histogram.of(scores, model.calibration.threshold(keep)),
        ood={
            name: detection(scores["known"], correct, values, float(model.calibration.rejects(values, keep).mean()))
            for name, values in list(scores.items())[1:]
        },
    )


def detection(known: np.ndarray, correct: np.ndarray, unknown: np.ndarray, caught: float) -> Detection:
    roc = metrics.Roc.of(known, unknown)

    def point(row: int) -> OperatingPoint:
        accepted = known < roc.thresholds[row]
        accuracy = float(correct[accepted].mean()) if accepted.any() else None
        return OperatingPoint(tpr=roc.tpr[row], fpr=roc.fpr[row], accuracy=accuracy, coverage=float(accepted.mean()))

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
