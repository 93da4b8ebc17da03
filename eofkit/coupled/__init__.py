"""Modes that two or more fields share: the calls, their algebra, tests, result and figures."""
