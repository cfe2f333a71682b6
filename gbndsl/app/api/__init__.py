"""Whole jobs and the public classes. `gbndsl` exports them."""
