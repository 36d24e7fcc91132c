"""Numbers as a page writes them, and how far they can be trusted."""

NONE = "–"
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def number(value: float, digits: int = 3) -> str:
    if value == 0 or 1e-3 <= abs(value) < 1e6:
        text = f"{float(f'{value:.{digits}g}'):,.0f}" if abs(value) >= 10**digits - 0.5 else f"{value:.{digits}g}"
    else:
        mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
        text = f"{mantissa}\u00a0×\u00a010{str(int(exponent)).translate(_SUPERSCRIPTS)}"
    return text.replace("-", "−")


def with_error(value: float, error: float | None) -> str:
    return f"{number(value)} ± {number(error, 2)}" if error else number(value)


def percent(share: float) -> str:
    """A small share is never rounded to none, nor a large one to all."""
    if 0 < share < 0.00005:
        return "under 0.01%"
    return f"{share:.2%}" if 0 < share < 0.01 or 0.99 < share < 1 else f"{share:.0%}"


def duration(nanoseconds: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6)):
        if nanoseconds >= size:
            return f"{number(nanoseconds / size, 2)}\u00a0{unit}"
    return f"{number(nanoseconds / 1e3, 2)}\u00a0µs"


def student_t(degrees_of_freedom: int, probability: float) -> float:
    """The quantile of Student's t distribution."""
    from scipy.special import stdtrit  # which is slow to load

    return float(stdtrit(degrees_of_freedom, probability))
