"""Rotation, alignment, regression, comparison and tests, each as a function of a fit."""
