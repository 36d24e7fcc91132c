"""Plant, samples, controller, safety, and the interfaces of a policy and a learner. No clock, socket or file."""
