"""Our speed beside that of other tools, with the answers checked in the same run."""
