import re

from testkit.docs import ROOT


def test_every_test_that_the_page_names_exists():
    page = (ROOT / "tests" / "security.md").read_text(encoding="utf-8")
    suite = "".join(file.read_text(encoding="utf-8") for file in (ROOT / "tests").rglob("test_*.py"))

    named = set(re.findall(r"`(test_\w+)`", page))

    assert named
    assert named - set(re.findall(r"^(?:async )?def (test_\w+)", suite, re.MULTILINE)) == set()
