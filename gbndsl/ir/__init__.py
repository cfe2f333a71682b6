"""Drafts of networks, and the one validator that lowers them to models."""
