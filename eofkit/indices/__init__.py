"""Named climate indices."""
