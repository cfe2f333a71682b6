"""The language server: the compiler, served to editors."""
