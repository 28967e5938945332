"""The values that a plan is made of. The planner makes them, and tasks carry them."""
