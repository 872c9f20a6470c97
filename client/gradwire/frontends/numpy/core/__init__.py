"""What all functions on Arrays share: recording ops, and reading arrays, types, axes and options."""
