"""Simulation studies with a known truth, run through the same engine as real data."""
