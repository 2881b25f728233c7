from pathlib import Path

import pytest


@pytest.mark.parametrize("text", ["a=" + "[" * 5000, "a=" + "1" * 5000, "kind = "], ids=["nested", "digits", "syntax"])
def test_an_unparsable_card_is_an_input_error(cli, text):
    Path("card.toml").write_text(text)
    assert "card.toml: not valid TOML" in cli("prepare card.toml", status=2).err


def test_an_unknown_key_gets_a_suggestion(cli):
    Path("card.toml").write_text('extends = "sen"\ndownlods = []')
    assert "did you mean downloads?" in cli("prepare card.toml", status=2).err


def test_list_shows_what_is_installed(cli, singles):
    lines = {line.split()[0]: line for line in cli("list").out.splitlines() if line.startswith("  ")}
    assert "prepared" in lines["singles"]
    assert ("ready" in lines["meo"], "no weights" in lines["fhdr.official"]) == (True, True)
