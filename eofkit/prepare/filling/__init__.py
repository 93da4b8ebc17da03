"""Filling gaps, as a call of its own and as a step of the preparation."""
