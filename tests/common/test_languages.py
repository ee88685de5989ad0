"""Corpora, models' tags and the server's routes all match languages by the same rules."""

import pytest
from fastapi import HTTPException

from rlmt.common.languages import closeness, language_pair
from rlmt.data.columns import choose_columns
from rlmt.models.framing import find_tag
from serve.api.models import Route, find_route


def served(asked, codes):
    return find_route([Route(language_pair("fi", code), None, False) for code in codes], "fi", asked).languages.target


@pytest.mark.parametrize(
    ("asked", "offered", "expected"),
    [
        ("no", ["nn", "nb"], "nb"),
        ("nb", ["no", "nb"], "nb"),
        ("pt-BR", ["pt_PT", "pt"], "pt"),
        ("pt-BR", ["pt", "pt_BR", "pt_PT"], "pt_BR"),
        ("zh-TW", ["zh", "zho_Hant"], "zho_Hant"),
        ("EN-US", ["de", "eng"], "eng"),
    ],
)
def test_columns_tags_and_routes_choose_alike(asked, offered, expected):
    assert choose_columns(["fi", *offered], language_pair("fi", asked), "table") == [0, 1 + offered.index(expected)]
    assert find_tag(asked, [f">>{code}<<" for code in offered]) == f">>{expected}<<"
    assert served(asked, offered) == expected


def test_a_bare_code_is_served_in_another_script_only_for_want_of_its_own():
    assert (served("zh", ["zh-TW", "zh-CN"]), served("zh", ["zh-TW", "ja"])) == ("zh-CN", "zh-TW")


def test_another_region_is_served_but_not_trained_on():
    assert served("pt-BR", ["pt-PT"]) == "pt-PT"
    assert not closeness("pt-BR", "pt-PT")


@pytest.mark.parametrize("asked", ["zh-TW", "und", "x-y", "中文", "zh-", ""])
def test_another_script_or_no_language_is_not_served(asked):
    with pytest.raises(HTTPException, match="not supported"):
        served(asked, ["zh", "en"])
