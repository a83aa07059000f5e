"""From an instruction to a plan (§4.1)."""
