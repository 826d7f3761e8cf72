"""The figures of a run, and how they are printed."""

import statistics

Figures = dict[str, float]
# By workload, and then by what was measured in it.
Report = dict[str, dict[str, Figures]]

WHOLE_NUMBERS = {"calls_per_s", "p50_us", "p99_us"}


def medians(rounds: list[Figures]) -> Figures:
    return {name: statistics.median(figures[name] for figures in rounds) for name in rounds[0]}


def tables(report: Report) -> str:
    """Rows that have the same figures share a table."""
    by_columns: dict[tuple[str, ...], list[list[str]]] = {}
    for workload, rows in report.items():
        for subject, figures in rows.items():
            cells = [f"{value:.{0 if name in WHOLE_NUMBERS else 2}f}" for name, value in figures.items()]
            by_columns.setdefault(tuple(figures), [["", "", *figures]]).append([workload, subject, *cells])
    return "\n\n".join(map(aligned, by_columns.values()))


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(cell.ljust(widths[n]) if n < 2 else cell.rjust(widths[n]) for n, cell in enumerate(row))
        for row in rows
    )
