"""Other tools' networks, and users' tables."""
