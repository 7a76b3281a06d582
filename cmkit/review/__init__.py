"""What a maintenance planner sees and does: the fault list, the page and the report."""
