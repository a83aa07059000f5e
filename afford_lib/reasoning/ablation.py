"""Table 4's "off" for the plan's actions (LMA) and for its objects (LMO)."""

from dataclasses import replace

from afford_lib.records import ANY_ACTION, Plan, SubAction


def keep(plan: Plan, *, actions: bool, objects: bool) -> Plan:
    """`plan` with its actions, or its objects, left open unless they are to be kept."""
    if not actions:
        which = {step.object: step.which for step in plan.sub_actions}
        steps = tuple(SubAction(ANY_ACTION, name, which=which.get(name)) for name in plan.objects)
        plan = replace(plan, sub_actions=steps)
    if not objects:
        unnamed = (SubAction(step.action, "object", step.part) for step in plan.sub_actions)
        plan = Plan(tuple(dict.fromkeys(unnamed)) or (SubAction(ANY_ACTION, "object"),))
    return plan


def no_plan(instruction: str, image: object = None) -> Plan:
    """The reasoner when nothing of its plan would be kept, so that no server is asked in vain."""
    return Plan(())
