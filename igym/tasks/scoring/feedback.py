"""The part of an evaluator's details that is for an agent that sees its score."""

from collections.abc import Mapping
from typing import Any

from igym.formatting import clip

LONGEST_FEEDBACK = 8000
MOST_METRICS = 50


def shown_details(details: Mapping[str, Any]) -> dict[str, Any]:
    """The `feedback`, `metrics` and `instances` of a `Submission`."""
    text = details.get("feedback")
    text = "\n".join(map(str, text)) if isinstance(text, list) else text
    numbers = [(name, value) for name, value in details.items() if isinstance(value, int | float)]
    return {
        "feedback": clipped(str(text).strip(), LONGEST_FEEDBACK) if text else None,
        "metrics": dict(numbers[:MOST_METRICS]),
        "instances": instance_results(details.get("instances")),
    }


def instance_results(instances: Any) -> dict[str, dict[str, Any]]:
    """Each instance's result, from a table by name of scores or of verdicts."""
    results = {}
    for name, given in instances.items() if isinstance(instances, Mapping) else ():
        result = given if isinstance(given, Mapping) else {"score": given}
        fields = {key: result.get(key) for key in ("reason", "score", "ratio")}
        results[name] = {"feasible": bool(result.get("feasible", True)), **fields}
    return results


def clipped(text: str, longest: int) -> str:
    """`text` as valid Unicode, without its middle if it is long. It may quote a submission."""
    return clip(text, longest).encode(errors="replace").decode()
