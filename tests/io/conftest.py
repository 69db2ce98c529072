import pytest

from tests.support.reading import force_block_parser


@pytest.fixture(params=["records", "blocks"])
def csv_parser(request, monkeypatch, cli):
    """Run a test through each of the two CSV parsers."""
    if request.param == "blocks":
        force_block_parser(monkeypatch)
