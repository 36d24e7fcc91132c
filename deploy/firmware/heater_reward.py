"""The reward of the example heaters. It runs in the controller, not on the device."""


def reward(before: dict[str, float], action: str | dict[str, float], after: dict[str, float]) -> float:
    return max(0.0, 1 - abs(after["temperature"] - 50) / 10)
