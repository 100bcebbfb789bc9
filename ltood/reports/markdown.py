"""A report as Markdown."""

import re
from collections.abc import Iterable, Sequence

from ltood.reports.blocks import Bars, Block, Matrix, Table, Text, printable

MARK = "<!-- ltood report -->"  # lets a later report replace this one


def to_markdown(title: str, blocks: Iterable[Block]) -> str:
    parts = [f"# {_escaped(title)}", MARK]
    for block in blocks:
        block = block.table() if isinstance(block, Matrix) else block
        if isinstance(block, Text):
            parts.append(_escaped(block.text))
        elif isinstance(block, Table):
            rule = "|" + "---|" * block.text_columns + "--:|" * (len(block.columns) - block.text_columns)
            parts += [f"## {_escaped(block.title)}", "\n".join([_row(block.columns), rule, *map(_row, block.rows)])]
        elif isinstance(block, Bars):
            width = max(map(len, block.series))
            chart = "\n".join(f"    {printable(name):{width}} {line}" for name, line in block.lines())
            parts += [f"## {_escaped(block.heading)}", chart]
    return "\n\n".join(parts) + "\n"


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(_escaped, cells)) + " |"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|#~$])", r"\\\1", printable(text)).replace("&", "&amp;").replace("<", "&lt;")
