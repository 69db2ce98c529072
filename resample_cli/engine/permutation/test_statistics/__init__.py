"""The studentized statistics that a permutation test evaluates for each permutation."""
