"""PNG: inflated by libdeflate, unfiltered with vectors."""
