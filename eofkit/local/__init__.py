"""Geographically weighted PCA: the call, its algebra, result and figures."""
