"""Feature families, and the table that they fill."""
