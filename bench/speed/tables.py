"""Results as Markdown, ready for docs/results.md."""


def begin_table(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    add_row(*columns)
    print("|---" * len(columns) + "|", flush=True)


def add_row(*cells: object) -> None:
    print("| " + " | ".join(map(_text, cells)) + " |", flush=True)


def times(ratio: float) -> str:
    return f"{_text(ratio)}×"


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:,.0f}" if 100 <= abs(cell) < 1e8 else f"{cell:.3g}"
    return f"{cell:,}" if isinstance(cell, int) else str(cell)
