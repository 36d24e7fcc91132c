"""An epoch as JSON, as journals, files and messages hold it."""

from functools import cache
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, TypeAdapter

from rtpace.core.snapshot import Epoch, Phase
from rtpace.learners.registry import recipe_type


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(recipe_type(name))


def _epoch_of(stored: Any) -> Epoch:
    """An algorithm that is not installed is an InputError, which no reader may take for damage."""
    if isinstance(stored, Epoch):
        return stored
    try:
        if "kind" not in stored:
            stored = _upgraded(stored)
        recipe = _adapter(stored["kind"]).validate_python(stored["recipe"])
        return Epoch(recipe, int(stored["samples"]), Phase(stored["phase"]), int(stored["arithmetic"]))
    except (KeyError, TypeError, OverflowError) as error:
        raise ValueError(f"a learner that is damaged ({error})") from None


def _stored(epoch: Epoch) -> dict[str, Any]:
    recipe = _adapter(epoch.recipe.name).dump_python(epoch.recipe, mode="json")
    counts = {"samples": epoch.samples, "arithmetic": epoch.arithmetic}
    return {"kind": epoch.recipe.name, "phase": epoch.phase.value, **counts, "recipe": recipe}


def _upgraded(rule: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had one flat table for the five algorithms and the plan. Each recipe picks its own fields from it."""
    kinds = {
        "plan": rule["frozen"] and rule["local_model"],
        "cpace": rule["cpace"],
        "random": rule["random_share"] == 1,
        "epsilon-greedy": rule["random_share"] > 0,
        "discretised": any(axis["cell"] for axis in rule["metric"]["axes"]),
        "concurrent": True,
    }
    return {
        "kind": next(kind for kind, fits in kinds.items() if fits),
        "phase": Phase.EXPLOITING if rule["frozen"] else Phase.EXPLORING,
        "samples": rule["tuned_on"],
        "arithmetic": 1,
        "recipe": {**rule, "reading": rule, "samples": rule["tuned_on"]},
    }


StoredEpoch = Annotated[Epoch, PlainValidator(_epoch_of), PlainSerializer(_stored)]
EPOCH: TypeAdapter[Epoch] = TypeAdapter(StoredEpoch)
