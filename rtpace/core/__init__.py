"""Controller, learner and their messages. No clock, socket or file."""
