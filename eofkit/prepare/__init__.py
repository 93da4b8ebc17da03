"""Turning labelled data into anomalies, by steps that are estimated once and applied anywhere."""
