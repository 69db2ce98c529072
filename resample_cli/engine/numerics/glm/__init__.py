"""Maximum likelihood for generalized linear models."""
