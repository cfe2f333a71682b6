"""Making the edits of a scenario, one node at a time."""
