"""Run each from the checkout, as `python -m bench.FOLDER.NAME`. They borrow tests/support."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
