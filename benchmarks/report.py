"""Benchmark results as Markdown tables."""

import statistics


def tables(results):
    return "\n\n".join(f"### {part}\n\n{table(rows)}" for part, rows in results.items())


def table(rows):
    """A workload may lack a column, as one that a peer cannot run does."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    means = {}
    for column in columns:
        means[column] = statistics.geometric_mean(r[column] for r in rows.values() if column in r)
    lines = [["workload", *columns], ["---", *["--:"] * len(columns)]]
    for name, row in {**rows, "**geometric mean**": means}.items():
        cells = [f"{row[c]:.{3 if c == 'ms' else 2}f}" if c in row else "" for c in columns]
        lines.append([name, *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
