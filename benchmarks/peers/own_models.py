"""User-defined models that fit quickly, so that the timings show the overhead around them."""

from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB

ridge, bayes = Ridge(), GaussianNB()
