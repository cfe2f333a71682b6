"""Files and their imports to programs, and edited networks back into their text."""
