"""The bootstrap: replicates, standard errors, confidence intervals and contrasts.

`analysis.run_bootstrap` is the entry point. It splits the rows into `groups`, and each group into `samples`. The
`replicates` of a statistic on a sample form one of the `distributions`, from which `intervals` makes the `results`.
`comparisons` and `stratified` contrast the arms of an experiment.
"""
