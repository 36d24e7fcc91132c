"""The controller and the learner as processes of their own, and the operator's view of them."""
