"""Which of a grounder's regions count. No network runs, so a threshold can be tried at once."""

from afford_lib.records import Plan, Region


def above(threshold: float, ranked: list[Region], plan: Plan) -> list[Region]:
    """The plan's objects that pass `threshold`; none if they are all merely acted upon."""
    wanted = set(plan.objects)
    chosen = [r for r in ranked if r.score > threshold and r.object in wanted and not r.redundant]
    return chosen if any(region.object not in plan.targets for region in chosen) else []


def best(count: int, ranked: list[Region], plan: Plan) -> list[Region]:
    return [region for region in ranked if region.object in plan.objects][:count]
