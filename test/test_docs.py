import re
from dataclasses import fields
from pathlib import Path

import numpy as np
import torch
from support import example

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
    exec(example("replay", "python"), {})
    assert "SensorHealth(uncertainty=" in capsys.readouterr().out


def test_the_class_layers_example_runs():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=600)
    logits = rng.normal(size=(600, 3)) + 5 * np.eye(3)[labels]
    names = {"logits": logits, "train_logits": logits[:300], "held_out_logits": logits[300:]}
    names |= {"train_labels": labels[:300], "held_out_labels": labels[300:]}
    exec(example("uncertainty", "python"), names)
    assert all(np.mean(names[result].argmax(1) == labels) > 0.95 for result in ("papers", "calibrated"))


def test_the_attach_example_blames_the_dimmed_camera(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    exec(example("attach", "python"), names := {})
    assert names["gates"].uncertainty["camera"].min() > 0.5 > names["gates"].uncertainty["lidar"].max()
    assert (tmp_path / "gates.safetensors").exists()
