"""What is to be done with one drive, and whether it has been."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from hyperdum_ros.data.bag import WHOLE, Span
from hyperdum_ros.data.drives import SUMMARY, identity
from hyperdum_ros.evaluation.injection import Injection
from hyperdum_ros.evaluation.scoring.examiner import Scoring
from hyperdum_ros.runtime.model import digest_of, model_folder
from hyperdum_ros.settings import Settings


@dataclass(frozen=True)
class Job:
    path: Path
    out: Path
    settings: Settings
    span: Span = WHOLE
    faults: tuple[Injection, ...] = ()
    scoring: Scoring | None = None
    only_scores: bool = False
    afresh: bool = False  # whether to do it even if it has been

    def key(self) -> str:
        """Of all that the results depend on."""
        other = self.scoring and self.scoring.detection_bag
        drives = [identity(path, as_it_lies=True) for path in (self.path, other) if path]
        return key_of(self.settings, drives, self.span, self.faults, self.scoring, self.only_scores)

    def done(self) -> dict[str, Any] | None:
        """The summary of an earlier run of this very job, if all its files are still there."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            summary = json.loads((self.out / SUMMARY).read_bytes())
            if summary["job"] == self.key() and all((self.out / name).exists() for name in summary["files"]):
                return summary
        return None


def key_of(settings: Settings, *more: object) -> str:
    rig = Path(settings.rig).expanduser()
    files = digest_of(model_folder(settings.model)), rig.read_bytes() if rig.is_file() else b"", _source_digest()
    return hashlib.sha256(repr((replace(settings, threads=0, model="", rig=""), files, more)).encode()).hexdigest()[:16]


@cache
def _source_digest() -> str:
    files = sorted(file for file in Path(__file__).parents[1].rglob("*") if file.suffix in (".py", ".html"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
