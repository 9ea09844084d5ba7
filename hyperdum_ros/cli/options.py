"""The settings as flags."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Annotated, Any

import typer

from hyperdum_ros.settings import Settings


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `settings` parameter by one flag for each setting."""
    signature = inspect.signature(command)
    parameters = [parameter for name, parameter in signature.parameters.items() if name != "settings"]
    for setting in fields(Settings):
        many = isinstance(setting.default, tuple)
        flag = "--" + setting.name.replace("_", "-").removesuffix("s" if many else "")
        option = typer.Option(flag, help=setting.metadata["help"] + " May be repeated." * many, show_default=bool(setting.default))
        kind: Any = list[str] if many else type(setting.default)
        default = [] if many else setting.default
        parameters.append(inspect.Parameter(setting.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option]))

    @wraps(command)
    def run(**arguments: Any) -> None:
        values = {setting.name: arguments.pop(setting.name) for setting in fields(Settings)}
        command(settings=Settings(**{k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}), **arguments)  # type: ignore[arg-type]

    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
