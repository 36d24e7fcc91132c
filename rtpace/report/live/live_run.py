"""What a live page works out for itself, at a cost that does not depend on the steps before."""

from rtpace.config.setup import Setup
from rtpace.learners.publisher import built_on, learned_epoch
from rtpace.measure.tce.summed import SummedCosts
from rtpace.measure.totals.marked import Marked
from rtpace.report.live.pace import Pace
from rtpace.report.page.policy_map import policy_map
from rtpace.report.page.view import RunView
from rtpace.report.references import References

SETTLED_HORIZONS = 7
"""What happens this many horizons after a step changes its cost by under 0.1%."""


class LiveRun:
    def __init__(self, view: RunView, setup: Setup | None = None) -> None:
        self.view, header = view, view.header
        self.references = references = References(header, setup) if header.config.tce.enabled else None
        self.slow = Pace(every_s=5.0, share=0.1)
        """For the map and the diagnosis."""
        self._referenced_episodes = 0
        self.costs = None
        if references and references.kind in ("exact", "grid") and view.origin != "controller":  # a planner is slow
            self.costs = SummedCosts(references.solutions, header.gamma, header.config.tce.epsilon, SETTLED_HORIZONS)

    def score(self, marked: Marked) -> None:
        """Steps that the trace has already."""
        if not (self.costs and self.references and len((own := marked.produced()).steps)):
            return
        try:
            scored = self.costs.add(own.steps, own.positions, own.delays.delay_step)
        except Exception as error:
            self.references.give_up(error)
            self.costs = self.view.tce_reference = None
            return
        if len(scored.costs):
            self.view.trace.add_costs(scored)
            self.view.tce_reference = self.references.kind

    def refine(self, stored: bytes) -> None:
        """The parts that can take seconds: the reference's return, and the policy of a bounded sample of the steps."""
        view, trace = self.view, self.view.trace
        if self.references and trace.has_episodes and trace.episodes > 2 * self._referenced_episodes:
            self._referenced_episodes = trace.episodes
            view.reference_return = self.references.mean_return(trace.returns.starts)
        samples, header = trace.sample.steps, view.header
        can_learn = stored or view.explored.recipe.is_bit_exact  # else it awaits the learner's plan
        if len(samples) and can_learn and view.origin != "controller":
            epoch = learned_epoch(header.task, view.explored, len(samples))
            learned = built_on(header.task, epoch, samples, stored=stored)
            view.policy_map = policy_map(header, view.explored.recipe, learned, samples)

    @property
    def notes(self) -> list[str]:
        return [self.references.problem] if self.references and self.references.problem else []
