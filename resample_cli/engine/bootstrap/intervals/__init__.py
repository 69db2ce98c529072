"""The confidence interval methods of the bootstrap.

`auto` chooses the method for one sample and `contrasts` for two. Throughout, `tail` is the probability of missing the
true value on one side: (1 − confidence level) / 2.
"""
