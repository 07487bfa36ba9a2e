from contextlib import closing

import pytest

from tests.e2e.page.browser import CHROMIUM, Browser, chat_page


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    with closing(Browser(tmp_path_factory.mktemp("chromium"))) as browser:
        yield browser


@pytest.fixture
def page(browser):
    with chat_page(browser) as page:
        yield page
