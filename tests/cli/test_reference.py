"""The reference lists the commands, flags and settings that the code has."""

import re

import yaml

from dhaa_jax.model.settings.loading import load_config, shipped_presets
from dhaa_jax.model.settings.schema import Config, flatten
from tests.cli.flag_tables import MARKED, REFERENCE, commands, filled_in

TEXT = REFERENCE.read_text("utf-8")


def test_every_command_has_its_table_of_flags():
    assert sorted(MARKED.findall(TEXT)) == sorted(commands())
    assert filled_in(TEXT) == TEXT, "run: python -m tests.cli.flag_tables"


def test_every_setting_is_listed_with_its_default():
    section = TEXT[TEXT.index("### General settings") : TEXT.index("## Environment")]
    rows = dict(re.findall(r"^\| `([\w.]+)` \| `?([^|`]*)`? ?\|", section, re.MULTILINE))
    assert rows.keys() == flatten(Config()).keys()
    listed = {key: yaml.safe_load(default) for key, default in rows.items()}
    assert load_config("tiny", listed) == Config()


def test_every_preset_is_listed():
    assert [name for name in shipped_presets() if f"| `{name}` |" not in TEXT] == []
