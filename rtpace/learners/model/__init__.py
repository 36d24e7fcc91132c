"""The model learner: it fits a model of the plant, and does value iteration on that."""
