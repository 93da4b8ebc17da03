"""The record of a fit, and what follows from it directly: members, projections and files."""
