"""Text to ids. The reference library defines the result; a fast engine only speeds it up."""
