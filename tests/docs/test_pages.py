import re

import pytest

from tests.support.docs import PAGES, blocks, follow, matches

WITH_COMMANDS = [page for page in PAGES if any(each[0] == "console" for each in blocks(page))]


@pytest.mark.parametrize("page", WITH_COMMANDS, ids=lambda page: page.name)
def test_the_commands_print_what_the_page_shows(page, tmp_path):
    assert follow(page, tmp_path) > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    ("shown", "same"),
    [("a\nb c\nd", True), ("a\n...", True), ("...\nb...\nd", True), ("a\nd", False), ("", False)],
)
def test_only_dots_stand_for_other_text(shown, same):
    assert matches(shown, "a\nb c\nd\n") == same
