"""Score predictions that were made elsewhere: each metric's estimate and interval, and paired differences."""
