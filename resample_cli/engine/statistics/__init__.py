"""The statistics that can be bootstrapped or permuted.

Each has a reference computation, `compute_on_rows`, and may have faster ones that must equal it. `registry` lists them.
"""
