"""The result of a fit as users see it, with its figures."""
