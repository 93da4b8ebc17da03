"""What several methods of `fit` have in common. Arrays only."""
