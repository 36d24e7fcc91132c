"""The rewards of the example heaters. They run in the controller, not on the device."""


def reward(before: dict[str, float], action: str | dict[str, float], after: dict[str, float]) -> float:
    return max(0.0, 1 - abs(after["temperature"] - 50) / 10)


def of_two(before: dict[str, float], action: dict[str, float], after: dict[str, float]) -> float:
    return max(0.0, 1 - (abs(after["T1"] - 50) + abs(after["T2"] - 40)) / 60)
