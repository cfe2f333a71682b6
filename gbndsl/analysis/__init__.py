"""Questions about networks: scenarios, queries, pruning and the gate."""
