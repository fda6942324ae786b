"""Search by example, and proposals where there is none."""
