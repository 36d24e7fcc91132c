"""The colours of a page."""

BLUE, ORANGE, GREY, INK, RED = "#2166c4", "#e8820c", "#8b95a3", "#1d2733", "#c62f3e"
PALETTE = (BLUE, ORANGE, "#14976b", "#b0499b", "#56b4e9", "#7a5c28", "#c9b400", INK)
"""For runs and actions. They stay apart for the colour-blind."""
PAPER, GRID, LINE, TEXT = "#ffffff", "#eceff3", "#c9d0d9", "#49566a"
IN_THE_DARK = {
    PAPER: "#1a212b",
    GRID: "#28313d",
    LINE: "#465262",
    TEXT: "#aab6c5",
    INK: "#e6ebf1",
    BLUE: "#5b9bf0",
    RED: "#ff6b78",
    PALETTE[4]: "#a5e3f5",
    PALETTE[5]: "#b08d52",
}
"""What the browser draws in place of each, in dark mode."""


def faded(colour: str, opacity: float) -> str:
    return f"{colour}{round(255 * opacity):02x}"
