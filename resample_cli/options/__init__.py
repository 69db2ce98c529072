"""The options of each command, declared once for its function, its docstring and its flags."""
