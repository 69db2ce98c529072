"""The public functions, one for each command. Each imports its workflow, and so numpy, only when it is called."""
