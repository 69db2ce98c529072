"""The ways to split rows into training and test sets."""
