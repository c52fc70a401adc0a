import re

import pytest

from chimera.config import Settings, load_settings
from chimera.errors import InputError
from tests.helpers import ROOT


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("10m", 600),
        ("2h", 7200),
        ("1h30m", 5400),
        ("1.5 min", 90),
        (45, 45),
        ("none", None),
    ],
)
def test_durations(text, seconds):
    assert load_settings({"time_limit": text}).time_limit == seconds


def test_options_override_the_file_which_overrides_the_recipe(tmp_path):
    path = tmp_path / "job.toml"
    text = 'recipe = "paper"\r\nname = "café"\r\nmax-epochs = 3\r\nseed = 1\r\n'
    text += 'exhaustion_limit = "none"\r\n'
    path.write_bytes(text.encode("utf-8-sig"))
    found = load_settings({"seed": "2"}, path)
    assert (found.name, found.max_epochs, found.seed, found.exhaustion_limit) == (
        "café",
        3,
        2,
        None,
    )
    assert (found.population, found.time_limit, found.augment) == (4, None, ())


def test_a_name_is_the_same_however_its_accents_are_stored():
    assert load_settings({"name": "cafe\u0301"}).name == "caf\xe9"


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_logged_settings_load_again(recipe):
    first = load_settings({"recipe": recipe})
    assert load_settings(first.model_dump(mode="json", by_alias=True)) == first


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"time_limit": "soon"}, "such as 90s"),
        ({"time_limit": "-5s"}, "such as 90s"),
        ({"time_limit": "0"}, "such as 90s"),
        ({"time_limit": "9" * 60 + "x"}, "such as 90s"),
        ({"population": "0"}, "population"),
        ({"populaton": 3}, "no setting 'populaton'"),
        ({"recipe": "slow"}, "'fast' or 'paper'"),
        ({"augment": "hflip,blur"}, "some of hflip"),
        ({"from": "resnet18,"}, "scratch"),
        ({"name": "o'clock"}, "letters, digits"),
        ({"val_share": 0.6, "test_share": 0.4}, "no rows for training"),
        ({"min_kernel": 9}, "min_kernel is above max_kernel"),
    ],
)
def test_bad_settings_name_the_cause(given, cause):
    with pytest.raises(InputError, match=cause):
        load_settings(given)


@pytest.mark.parametrize(
    ("content", "cause"), [(b"seed = ", "line 1|end of document"), (b"\xff\xfes", "UTF-8")]
)
def test_bad_files_name_the_cause(tmp_path, content, cause):
    (tmp_path / "job.toml").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load_settings({}, tmp_path / "job.toml")


def test_every_setting_is_documented():
    documented = set(
        re.findall(
            r"`-*([\w-]+)",
            (ROOT / "docs/commands.md").read_text().replace("-", "_").replace("`__", "`"),
        )
    )
    assert {field.alias or name for name, field in Settings.model_fields.items()} <= documented


def test_choices_ignore_letter_case():
    assert load_settings({"recipe": "Paper", "vote": "MEAN"}) == load_settings(
        {"recipe": "paper", "vote": "mean"}
    )
