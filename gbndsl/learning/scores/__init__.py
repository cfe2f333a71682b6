"""How well a family of nodes explains the data. Scores are logs, and higher is better."""
