"""Exact answers that no one engine gives: on sums of risks, correlated noises and general nodes."""
