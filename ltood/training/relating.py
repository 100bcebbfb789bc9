"""Giving related images a common group, so that every split keeps them together."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ltood import events
from ltood.data import series
from ltood.data.encoded import EncodedSet
from ltood.data.split import related_units
from ltood.data.store import ImageStore, Inputs
from ltood.inference.recognizer import Member
from ltood.network.branch import in_chunks

FOUND = "series-"  # with an image's digest, the name of a group that nobody gave
CRUDE_COPY_CUT = 0.02
LEAKY_SHARE = 0.25
FEWEST_LEFT = 0.1  # of the validation images, once the related ones are gone


def looks(inputs: Inputs) -> Tensor:
    """Features to compare images by. Of pixels, a tiny copy."""
    if not isinstance(inputs, ImageStore):
        return inputs
    chunks = in_chunks(inputs, torch.device("cpu"))
    return torch.cat([F.adaptive_avg_pool2d(chunk.float(), 12).flatten(1) for chunk in chunks])


def related(
    images: EncodedSet,
    features: Tensor,
    pretrained: bool,
    new: np.ndarray | None = None,
    tuned_on: np.ndarray | None = None,
    apart: bool = False,
) -> EncodedSet:
    """`images`, with groups for those that have none. Images that are not `new` keep theirs, and may be joined.

    A backbone draws the images that it was `tuned_on` together, so they do not set the scale. With `apart`, the new
    images are meant to be independent of the others, and join their groups only if they plainly are not.
    """
    # A copy belongs to its original's group. In a series of its own, it would chain that group to others.
    given = {digest: one.group for digest, one in zip(images.digests, images.examples) if one.group}
    groups = np.array([one.group or given.get(key, "") for key, one in zip(images.digests, images.examples)], object)
    new = np.ones(len(images), bool) if new is None else new
    rows, earlier = np.flatnonzero(new & (groups == "")), np.flatnonzero(~new | (groups != ""))
    if not len(rows):
        events.note(f"Keeping the images of each of the {len(set(groups[new])):,} given groups together.")
        return images
    points, labels = series.directions(features.numpy()), images.labels(images.classes()).numpy()
    plain = slice(None) if tuned_on is None else ~tuned_on
    typical, paths = series.typical_distance(points[plain], labels[plain]), [images.examples[row].path for row in rows]
    least = series.COPY_CUT if pretrained else CRUDE_COPY_CUT
    if in_series := np.mean(groups[earlier] != "") > LEAKY_SHARE if len(earlier) else False:
        in_series = not apart or _leaks(points, labels, groups, rows, earlier)
    cut = series.SERIES_CUT if in_series else least
    found = series.find_series(points[rows], labels[rows], paths, typical, cut, pretrained)

    units = [rows[own] for own in series.members(found.numbers)]
    for unit in (unit for unit in units if len(unit) > 1):
        groups[unit] = FOUND + images.digests[unit[0]]
    reach = found.cut if in_series or not apart else least * typical
    for unit, partner in _partners(points, labels, groups, units, earlier, reach):
        groups[unit] = groups[partner] = groups[partner] or FOUND + images.digests[partner]
    _say(groups[rows], found.clues)
    return replace(images, examples=[one._replace(group=group) for one, group in zip(images.examples, groups)])


def joined_by_pixels(images: EncodedSet) -> EncodedSet:
    """`images`, which hold pixels, with found groups joined where tiny copies show a longer series.

    Frames of one series can look unlike to a frozen backbone. One that is tuned on some of them learns the rest too.
    """
    found_names = {"", *(FOUND + digest for digest in images.digests)}
    not_given = [one.group in found_names for one in images.examples]
    if not any(not_given):
        return images
    rows, free = np.flatnonzero(not_given), images.where(not_given)
    points, labels = series.directions(looks(free.inputs).numpy()), free.labels(free.classes()).numpy()
    paths, typical = [one.path for one in free.examples], series.typical_distance(points, labels)
    if not (found := series.find_series(points, labels, paths, typical, 0, by_look=False)).clues:
        return images
    units = related_units(found.numbers.astype(str).tolist(), free.units().astype(str).tolist())
    examples = list(images.examples)
    for unit in (rows[own] for own in series.members(units) if len(own) > 1):
        for row in unit:
            examples[row] = examples[row]._replace(group=FOUND + images.digests[unit[0]])
    return replace(images, examples=examples)


def _partners(
    points: np.ndarray, labels: np.ndarray, groups: np.ndarray, units: list[np.ndarray], earlier: np.ndarray, cut: float
) -> list[tuple[np.ndarray, int]]:
    """Each unit that lies within `cut` of an earlier group or lone image of its class, with a row of that."""
    names = [f"{labels[row]} {groups[row]}" if groups[row] else str(-row) for row in earlier]
    old = [earlier[own] for own in series.members(np.array(names))] if names else []
    pairs, old_labels, new_labels = [], *(labels[[unit[0] for unit in side]] for side in (old, units))
    for label in np.intersect1d(old_labels, new_labels):
        candidates = [old[number] for number in np.flatnonzero(old_labels == label)]
        means = np.stack([points[unit].mean(0) for unit in candidates])
        for unit in (units[number] for number in np.flatnonzero(new_labels == label)):
            if (distances := 1 - means @ points[unit].mean(0)).min() < cut:
                pairs.append((unit, int(candidates[distances.argmin()][0])))
    return pairs


def _leaks(points: np.ndarray, labels: np.ndarray, groups: np.ndarray, rows: np.ndarray, earlier: np.ndarray) -> bool:
    """Whether many new images are as near to an earlier one as grouped images are to each other."""

    def nearest(asked: np.ndarray) -> np.ndarray:
        asked = asked[:: len(asked) // 300 + 1]
        allowed = (labels[asked, None] == labels[earlier]) & (asked[:, None] != earlier)
        return np.where(allowed, points[asked] @ points[earlier].T, -1).max(1)

    return bool(np.mean(nearest(rows) > np.median(nearest(earlier[groups[earlier] != ""]))) > LEAKY_SHARE)


def _say(groups: np.ndarray, clues: list[str]) -> None:
    if grouped := [group for group in groups if group]:
        events.note(
            f"Related images: {len(grouped):,} of {len(groups):,} are in {len(set(grouped)):,} groups, found by "
            f"{' and '.join(clues or ['look'])}. Each group stays on one side of every split."
        )
    else:
        events.note("Related images: none found.")


def for_calibrating(
    trained: EncodedSet, trained_features: Tensor, val: EncodedSet, features: Tensor, pretrained: bool
) -> EncodedSet:
    """The validation images that are independent of the training images, with their own groups."""
    both = replace(val, inputs=features)
    if len(trained_features):  # a model whose trunk gives pixels stores none
        both = replace(trained, inputs=trained_features) + both
    count = len(both) - len(val)
    examples = related(both, both.inputs[:], pretrained, np.arange(len(both)) >= count, apart=True).examples
    taken = {one.group for one in examples[:count]} - {""}
    if np.mean([one.group not in taken for one in examples[count:]]) < FEWEST_LEFT and not any(
        one.group for one in val.examples
    ):
        events.warn(
            "Nearly all validation images look related to training images, so the figures may flatter the model."
        )
        return val.fit_for_calibrating(trained.classes(), trained)
    trained = replace(trained, examples=examples[:count] or trained.examples)
    return replace(val, examples=examples[count:]).fit_for_calibrating(trained.classes(), trained)


def independent_of(member: Member, val: EncodedSet) -> EncodedSet:
    trained, predictor = member.record.split.trained, member.predictor
    pretrained = predictor.config.weights != "random" and predictor.trunk.gives_features
    return for_calibrating(trained, looks(trained.inputs), val, looks(val.inputs), pretrained)
