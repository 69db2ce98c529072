"""Notes on how the strata entered a result. The report's verdict tests for the first two."""

STANDARDIZED_NOTE = "some strata have too few rows of an arm for an estimate of their own"
HETEROGENEITY_NOTE = "the strata's contrasts differ by more than chance (Cochran's Q test)"
DOMAIN_NOTE = "the group's size in a stratum is random, so its draws ignore the strata"
