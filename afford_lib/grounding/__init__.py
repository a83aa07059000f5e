"""From a plan's objects to the regions that show them (§4.2)."""
