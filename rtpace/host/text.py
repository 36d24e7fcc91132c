"""Words and numbers in messages."""

from datetime import timedelta


def printable(text: str) -> str:
    """The text with "?" for whatever a terminal would obey rather than show."""
    return "".join(character if character.isprintable() else "?" for character in text)


def clock_text(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, timedelta.max.days * 86_400))))


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'s' * (count != 1)}"
