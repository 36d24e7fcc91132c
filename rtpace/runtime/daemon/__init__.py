"""The controller and the learner as services."""
