"""What a drug schedule that was planned with full knowledge of the model returns in an episode of `hiv`."""

import numpy as np
from support.plant_runs import CURE, run_policy

from rtpace.sim.hiv import Hiv

if __name__ == "__main__":
    steps = run_policy(Hiv(), lambda observation, step: CURE[step], 1, np.random.default_rng(0))
    print(f"The schedule returns {steps['reward'].sum():.3g}")
