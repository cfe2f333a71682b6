"""The ways in: the Python API, the command and the language server."""
