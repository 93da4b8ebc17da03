"""The Matrix, wherever its numbers live, and the solvers. They know plain arrays only."""
