"""The model of a plant: what is fitted to samples, and the steps that it lets a planner imagine."""
