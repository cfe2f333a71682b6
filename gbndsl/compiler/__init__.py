"""Files and their imports to a checked program, and edited networks back into their text."""
