"""The colours of a page."""

BLUE, ORANGE, GREY, INK, RED = "#2166c4", "#e8820c", "#8b95a3", "#1d2733", "#c62f3e"
PALETTE = (BLUE, ORANGE, "#14976b", "#b0499b", "#56b4e9", "#7a5c28", "#c9b400", INK)
"""For runs and actions. They stay apart for the colour-blind."""


def faded(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity})"
