"""What several methods of `fit` have in common. It works on plain arrays only."""
