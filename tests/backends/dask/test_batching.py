"""Independent jobs share their passes."""

from functools import partial

import pytest

from resample_cli.backends.dask.batching import run_batched, submit_requests
from resample_cli.locks import cached_property


class Doubler:
    """A pass function that records its batches."""

    def __init__(self):
        self.batches = []

    def __call__(self, requests):
        self.batches.append(requests)
        return [2 * request for request in requests]

    def double_repeatedly(self, value, pass_count):
        for _ in range(pass_count):
            [value] = submit_requests([value], self)
        return value


def test_each_pass_answers_a_request_of_every_unfinished_job_and_nested_job():
    doubler = Doubler()
    nested = [partial(doubler.double_repeatedly, 10, 1), partial(doubler.double_repeatedly, 100, 2)]
    jobs = [partial(doubler.double_repeatedly, 1, 3), partial(run_batched, nested, doubler)]
    assert run_batched(jobs, doubler) == [8, [20, 400]]
    assert doubler.batches == [[1, 10, 100], [2, 200], [4]]


def test_requests_from_a_cached_property_are_batched_once():
    doubler = Doubler()

    class Fit:
        @cached_property
        def total(self):
            return doubler.double_repeatedly(1, 1)

    assert run_batched([lambda fit=fit: fit.total + fit.total for fit in (Fit(), Fit())], doubler) == [4, 4]
    assert doubler.batches == [[1, 1]]


def test_an_error_in_a_job_is_raised_in_the_caller():
    doubler = Doubler()
    with pytest.raises(ZeroDivisionError):
        run_batched([partial(doubler.double_repeatedly, 1, 5), lambda: 1 / doubler.double_repeatedly(0, 1)], doubler)
