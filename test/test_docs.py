import re
from dataclasses import fields
from pathlib import Path

from hyperdum_ros.settings import Settings, flag_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "models/README.md", *ROOT.glob("docs/*.md")]


def test_the_parameter_table_is_the_settings():
    page = (ROOT / "docs/topics.md").read_text()
    for setting in fields(Settings):
        default = "" if setting.default in ((), "") else setting.default
        assert f"| `{setting.name}` | `{flag_of(setting.name)}` | {default} | {setting.metadata['help']} |" in page


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert not [(page.name, link) for page, link in links if not (page.parent / link).exists()]


def test_the_python_example_runs(capsys):
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/replay.md").read_text(), re.DOTALL)[1], {})
    assert "SensorHealth(uncertainty=" in capsys.readouterr().out
