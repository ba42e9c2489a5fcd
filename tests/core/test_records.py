"""What may be stored of a run's link to its engine."""

import pytest

from runglass.core.records import MAX_URL_BYTES, storable


def test_a_url_is_kept_up_to_its_limit_in_bytes():
    longest = "https://example.com/".ljust(MAX_URL_BYTES, "a")

    assert storable({"url": longest}) == {"url": longest}
    assert storable({"url": longest + "a"}) == {}
    assert storable({"url": longest[:-1] + "é"}) == {}


@pytest.mark.parametrize("url", ["javascript:alert(1)", "https://ana:secret@example.com/", "https://a/\n"])
def test_a_url_that_is_unsafe_is_left_out_and_the_other_fields_stay(url):
    assert storable({"url": url, "task_queue": "main"}) == {"task_queue": "main"}
