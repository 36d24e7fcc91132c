"""The model learner with a goal: a model of each loop from its sensors alone, and plans over a horizon."""
