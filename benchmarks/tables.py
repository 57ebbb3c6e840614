"""Prints results as the Markdown tables of docs/performance.md."""

import statistics


def spread(values, form=".2f"):
    """The median, with the lowest and the highest if there are several."""
    values = sorted(values)
    text = f"{statistics.median(values):{form}}"
    return text if len(values) == 1 else f"{text} ({values[0]:{form}} to {values[-1]:{form}})"


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print(f"{'|---' * len(titles)}|", flush=True)
