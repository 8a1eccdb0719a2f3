"""Labels and class names, however they were written down."""
