"""Stock devices under lost, late, repeated, cached and retained messages, reboots and button presses.

Run: python -m bench.device.stock [SEEDS [FIRST]]
"""

import sys

from support.stock_world import trial


def main(seeds: int = 1000, first: int = 0) -> None:
    steps, failures = 0, 0
    for seed in range(first, first + seeds):
        try:
            steps += trial(seed)
        except AssertionError as error:
            failures += 1
            print(error)
    print(f"{seeds:,} seeds gave {steps:,} transitions, and {failures} failed")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
