"""A module for each command, and the steps that they share.

A workflow validates the options together, reads the data, calls the engine and returns a `Report`.
"""
