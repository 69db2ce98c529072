"""The wording of each engine error and warning that names a flag, in a module for each engine package."""
