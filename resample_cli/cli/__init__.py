"""The command line: it parses flags, runs a function of the API, and writes the result and the exit status."""
