"""From a sub-action and its object's regions to a map of where to act (§4.3)."""
