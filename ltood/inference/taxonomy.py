"""`--taxonomy`: each class's coarser names, and the finest name that is sure enough."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice

import numpy as np

from ltood.data.grids import TableSource, name_of
from ltood.data.tables import clean_name, open_table, unquoted
from ltood.errors import LtoodError, some

SURE_ENOUGH = 0.9
Name = tuple[str | None, str | None]  # and its rank


@dataclass(frozen=True)
class Taxonomy:
    ranks: list[str]  # from coarse to fine; the last is the label
    lineages: dict[str, tuple[str, ...]]  # by label, a name or nothing for each rank; the model may lack some labels
    classes: Sequence[str]

    @cached_property
    def levels(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each rank, its names, and each class's number among them."""
        columns = zip(*(self.lineages[label] for label in self.classes))
        return [np.unique(np.array(column, object), return_inverse=True) for column in columns]

    def finest(self, chances: np.ndarray) -> Name:
        """A name's confidence is the sum over its classes."""
        for rank, (names, numbers) in zip(self.ranks[::-1], self.levels[::-1]):
            sums = np.bincount(numbers, chances)
            if sums.max() >= SURE_ENOUGH and (name := names[sums.argmax()]):
                return name, rank
        return None, None

    def name_at(self, label: str, rank: str) -> str:
        return self.lineages[label][self.ranks.index(rank)]


def read_taxonomy(source: TableSource, classes: Sequence[str]) -> Taxonomy:
    table, file = open_table(source, ["label"]), name_of(source)
    written = dict(zip(table.header, map(clean_name, next(islice(table.grid.rows(), table.header_row, None)))))
    coarse = [heading for heading in table.header if heading not in ("", "label")]
    if not coarse:
        raise LtoodError(f"{file} has no column besides label; add one for each rank, from coarse to fine")
    lineages: dict[str, tuple[str, ...]] = {}
    for number, cells in table.rows(["label"], coarse):
        lineage = tuple(unquoted(cells[rank]) for rank in (*coarse, "label"))
        if any("\n" in name for name in lineage):
            raise LtoodError(f"{file}, row {number}: a name holds a line break; is a quote left open?")
        if lineages.setdefault(lineage[-1], lineage) != lineage:
            raise LtoodError(f"{file}, row {number}: '{lineage[-1]}' has another row that differs; keep one")
    if missing := [label for label in classes if label not in lineages]:
        raise LtoodError(f"{file} has no row for {some(missing)}; give every class one, with empty cells if need be")
    ranks = [written[heading] for heading in (*coarse, "label")]
    for upper, lower in combinations(range(len(coarse)), 2):
        pairs = {(names[upper], names[lower]) for names in lineages.values() if names[upper] and names[lower]}
        if len({pair[0] for pair in pairs}) > len({pair[1] for pair in pairs}):
            raise LtoodError(
                f"{file}: '{ranks[upper]}' is finer than '{ranks[lower]}', which follows it; "
                "put the ranks in order from coarse to fine, and remove other columns"
            )
    return Taxonomy(ranks, lineages, classes)
