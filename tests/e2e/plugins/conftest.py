import pytest

from harness import guests


@pytest.fixture(params=guests.LANGUAGES, ids="lang_{}".format)
def language(request):
    """Each in turn. `-k lang_c` chooses one."""
    return request.param
