"""The grammars, installed as package data."""
