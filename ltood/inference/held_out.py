"""The held-out images as a run would judge them: with its gate, its class mix and its allowed classes."""

from typing import NamedTuple

import numpy as np

from ltood.errors import LtoodError
from ltood.gate.calibration import Calibration


class Rehearsal(NamedTuple):
    """One entry per held-out image."""

    labels: np.ndarray
    predicted: np.ndarray
    confidences: np.ndarray
    accepted: np.ndarray
    weights: np.ndarray  # in proportion to the class mix; 0 for a class that cannot occur
    groups: np.ndarray


def rehearse(gate: Calibration, keep: float, mix: np.ndarray | None, allowed: np.ndarray | None) -> Rehearsal:
    """`mix` is None if it is even, and `allowed` if every class is."""
    accepted = ~gate.rejects(gate.scores, keep)
    if allowed is not None:
        accepted &= allowed[gate.predicted]
        mix = allowed * (1.0 if mix is None else mix)
    if mix is None:
        return Rehearsal(gate.labels, gate.predicted, gate.confidences, accepted, gate.weights, gate.groups)
    classes, chances = likeliest_under(gate, mix)
    predicted = np.take_along_axis(classes, chances.argmax(1)[:, None], 1)[:, 0]
    return Rehearsal(gate.labels, predicted, chances.max(1), accepted, gate.weights * mix[gate.labels], gate.groups)


def likeliest_under(gate: Calibration, mix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's likeliest classes, and their probabilities under `mix`."""
    check_any_mix(gate)
    assert gate.top_classes is not None and gate.top_chances is not None
    shares = mix[gate.top_classes]
    weighted = gate.top_chances * shares
    # The probability that was not kept is taken to lie evenly on the other classes.
    other_share = (mix.sum() - shares.sum(1)).clip(0) / max(1, len(mix) - shares.shape[1])
    totals = weighted.sum(1) + (1 - gate.top_chances.sum(1)).clip(0) * other_share
    return gate.top_classes, weighted / totals.clip(1e-300)[:, None]


def check_any_mix(gate: Calibration) -> None:
    if gate.top_classes is None:
        raise LtoodError(
            "this model is too old for --max-error with --prior or --only; update it with: ltood calibrate MODEL"
        )
