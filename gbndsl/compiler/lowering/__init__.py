"""The one validator, which lowers a draft from any origin to a network."""
