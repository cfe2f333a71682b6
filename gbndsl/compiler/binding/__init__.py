"""Names in evidence, scenarios and questions to the nodes and states of one network."""
