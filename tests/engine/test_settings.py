from pathlib import Path

import pytest

from andy_engine import AndyContainer, ModelSettings, Settings, SettingsError
from andy_tools import Permissions
from tests.support.agents import look

TOML = 'model = "fast" # é\nmax_retries = 1\n\n[models.fast]\nmodel = "qwen"\nbase_url = "http://localhost:1/v1"\n'


def test_arguments_beat_variables_which_beat_dotenv_which_beats_toml(monkeypatch):
    names = ["max_retries", "max_tool_threads", "tool_timeout", "request_timeout"]
    Path("andy.toml").write_text("".join(f"{name} = 4\n" for name in names))
    Path(".env").write_text(
        "OTHER=x\nnot a binding\n" + "".join(f"ANDY_{n.upper()}=3\n" for n in names[:3])
    )
    for name in names[:2]:
        monkeypatch.setenv(f"ANDY_{name.upper()}", "2")
    settings = Settings(max_retries=1)
    assert [getattr(settings, name) for name in names] == [1, 2, 3, 4]
    assert (
        Settings(local_files=False).tool_timeout
        == Settings(local_files=False).max_tool_threads * 150
    )


def test_nested_variables_add_to_an_instance_from_a_file(monkeypatch):
    Path("andy.toml").write_text(TOML)
    monkeypatch.setenv("ANDY_MODELS__FAST__API_KEY", "12345")
    monkeypatch.setenv("ANDY_PERMISSIONS__ALLOW", '["wipe"]')
    settings = Settings()
    assert (settings.models["fast"].model, settings.models["fast"].api_key.get_secret_value()) == (
        "qwen",
        "12345",
    )
    assert settings.permissions.allow == ("wipe",)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_work_as_people_save_them(encoding, newline):
    Path("Andy.toml").write_text(
        TOML.replace("max_retries", "Max-Retries"), encoding, newline=newline
    )
    Path(".env").write_text(
        "andy_tool_timeout = 7 \nexport ANDY_THINKING=''\n", encoding, newline=newline
    )
    settings = Settings()
    assert (settings.max_retries, settings.tool_timeout, settings.models["fast"].model) == (
        1,
        7,
        "qwen",
    )


@pytest.mark.parametrize(
    "values, message",
    [
        ({"max_retrys": 1}, "max_retrys is not a setting. Did you mean 'max_retries'"),
        ({"max_retries": -1}, "max_retries: Input should be greater"),
        ({"provider": "open-ai"}, "provider: Input should be 'litellm'"),
        ({"provider": "openai-compatible", "model": "m"}, "needs base_url"),
        ({"base_url": "localhost:8000", "model": "m"}, "base_url: must be a URL"),
        ({"base_url": "http://me:SECRET@localhost", "model": "m"}, "use api_key"),
        ({"base_url": "http://localhost"}, "needs `model`"),
        ({"api_key": "SECRET\nX: 1"}, "api_key: holds a line break"),
        ({"api_kee": "SECRET"}, "Did you mean 'api_key'"),
        ({"models": {"a": {"modle": "m"}}}, "models.a.modle is not a setting"),
        ({"models": {"a": {}}}, "'a' needs `model`"),
        ({"models": {"a": {"model": "m", "fallback": ["b"]}}}, "fallback names 'b'"),
        (
            {"model": "a", "thinking": "low", "models": {"a": {"model": "m"}}},
            "set thinking in models.a",
        ),
        ({"summary_model": "cheap"}, "summary_model names 'cheap'"),
        ({"model": "mian", "models": {"main": {"model": "m"}}}, "Did you mean .main."),
        ({"local_files": "maybe"}, "local_files"),
        ({"prices": {"input": -1, "output": 1}}, "prices"),
        ({"permissions": {"alow": []}}, "Did you mean 'allow'"),
        ({"working_directory": "nowhere"}, "working_directory: is not a folder"),
    ],
)
def test_a_bad_setting_is_reported_by_name_without_its_value(values, message):
    with pytest.raises(SettingsError, match=message) as caught:
        Settings(**values)
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("andy.toml", 'modle = "m"', "modle is not a setting"),
        ("andy.toml", "\nmodel = m", "andy.toml is not valid TOML.*line 2"),
        ("andy.toml", "a = " + "[" * 5000, "nested too deeply"),
        ("andy.toml", "#" * 1_000_001, "over 1,000,000 bytes"),
        (".env", "ANDY_MODLE=m", "ANDY_MODLE in .env is not a setting. Did you mean 'ANDY_MODEL'"),
        (".env", "A=1\nANDY_MODEL: m", ".env, line 2"),
        (".env", "ANDY_MODELS={broken", "models"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_reported_with_its_cause(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(SettingsError, match=message):
        Settings()


async def test_a_misspelt_variable_stops_start_up_and_a_stranger_s_only_warns(monkeypatch):
    monkeypatch.setenv("ANDY_SERVICE_HOST", "x")
    with pytest.warns(UserWarning, match="ANDY_SERVICE_HOST"):
        Settings()
    monkeypatch.delenv("ANDY_SERVICE_HOST")
    monkeypatch.setenv("ANDY_BASE_ULR", "x")
    with pytest.raises(SettingsError, match="ANDY_BASE_ULR"):
        async with AndyContainer().lifespan():
            pass


def test_with_no_model_the_error_says_how_to_set_one():
    with pytest.raises(ValueError, match="ANDY_MODEL"):
        AndyContainer().agent()


def test_a_key_is_not_shown_by_repr():
    assert "SECRET" not in repr(
        Settings(api_key="SECRET", models={"a": {"model": "m", "api_key": "SECRET"}})
    )


def test_objects_merge_with_other_sources_as_dicts_do(monkeypatch):
    Path("andy.toml").write_text('[permissions]\ndeny = ["wipe"]\n')
    monkeypatch.setenv("ANDY_MODELS__MY_FAST__API_KEY", "key")
    settings = Settings(
        permissions=Permissions(allow=["*"]),
        models={"My-Fast": ModelSettings(model="m")},
        model="my-fast",
    )
    assert settings.permissions.deny == ("wipe",) and settings.models["my_fast"].api_key


async def test_a_deny_rule_with_a_typo_warns_at_start_up():
    container = AndyContainer(
        settings=Settings(permissions={"deny": ["looks", "other"]}), tools=[look]
    )
    with pytest.warns(UserWarning, match="'looks' matches no tool") as caught:
        async with container.lifespan():
            pass
    assert len(caught) == 1
