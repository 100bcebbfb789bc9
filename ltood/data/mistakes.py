"""Mistakes in a data set that would give a wrong model without any error."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import combinations
from pathlib import Path

from ltood import events
from ltood.data.files import visible_names
from ltood.errors import LtoodError, some

TRAIN_NAMES = {"train", "training"}
TEST_NAMES = {"test", "testing", "val", "valid", "validation"}
SPLIT_WORD = re.compile(rf"({'|'.join(TRAIN_NAMES | TEST_NAMES)}|dev|eval|evaluation|holdout)(set|data|images)?")
MOST_SPLITS = 3
SHORTEST_WORD = 3  # a and A, or Aa and AA, may well be two classes


def check_spelling(labels: Iterable[str], known: Collection[str] = ()) -> None:
    """Refuse labels that differ from each other, or from a model's `known` ones, only in case or separators."""
    spellings = defaultdict(list)
    for label in dict.fromkeys([*known, *labels]):
        spellings[re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W\d_])", " ", label).casefold()].append(label)
    twins = [
        " and ".join(f"'{name}'" + " (in the model)" * (name in known) for name in names)
        for key, names in spellings.items()
        if len(names) > 1 and len(key) >= SHORTEST_WORD and names[-1] not in known
    ]
    if twins:
        raise LtoodError(
            f"one name is spelled in two ways, which would make two classes: {some(twins, 3)}; "
            "spell them alike, or give different classes different names"
        )


def check_not_splits(root: Path, images: Mapping[str, Sequence[str]]) -> None:
    """`images` holds the paths under each folder of `root`. A class may be called 'train', so a name is no proof."""
    lowered = {name.lower() for name in images}
    for train in (root / name for name in images if name.lower() in TRAIN_NAMES):
        nested = any((train / name).is_dir() for name in visible_names(train))
        if lowered <= TRAIN_NAMES | TEST_NAMES or (nested and lowered & TEST_NAMES):
            raise _splits_error(root, train)
    splits = [name for name in images if _is_named_like_a_split(name)]
    suspects = splits if len(splits) > 1 else list(images) if len(images) <= MOST_SPLITS else []
    folders = {name: {os.path.dirname(path) for path in images[name]} - {str(root / name)} for name in suspects}
    for one, other in combinations(suspects, 2):
        first, second = ({os.path.basename(folder) for folder in folders[name]} for name in (one, other))
        if len(shared := first & second) >= max(2, min(len(first), len(second)) / 2):
            larger = os.path.commonpath(list(folders[max(one, other, key=lambda name: len(images[name]))]))
            if len(splits) > 1:
                raise _splits_error(root, larger)
            events.warn(
                f"The classes '{one}' and '{other}' hold the same subfolders ({some(sorted(shared), 3)}). If those are "
                f"the real classes and these are splits, give one of them, such as {larger}."
            )
            return


def _is_named_like_a_split(name: str) -> bool:
    return any(SPLIT_WORD.fullmatch(word.lower()) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name))


def _splits_error(root: Path, example: object) -> LtoodError:
    return LtoodError(f"{root} holds train and test splits, not classes; give one of them, such as {example}")
