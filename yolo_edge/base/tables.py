"""Tables for the terminal and for Markdown."""

from typing import Any, Sequence

from tabulate import tabulate


def aligned(rows: Sequence[Sequence[Any]], figures: bool = False) -> str:
    """Cells stay as they are written. With `figures`, all columns but the first are aligned on the right."""
    alignments = ["left", *["right" if figures else "left"] * (len(rows[0]) - 1)]
    table = tabulate(rows, tablefmt="plain", disable_numparse=True, colalign=alignments)
    return "\n".join(line.rstrip() for line in table.splitlines())


def markdown(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    return tabulate(cells, titles, tablefmt="github", disable_numparse=True)
