"""Implementations of `engine.backend.Backend` for data that is not held in this process."""
