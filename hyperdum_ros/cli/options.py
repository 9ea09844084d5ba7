"""The settings as flags."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Annotated, Any

import typer

from hyperdum_ros.settings import Settings, flag_of

KINDS: dict[Any, Any] = {tuple[str, ...]: list[str] | None, tuple[float, ...]: tuple[float, float, float, float] | None}


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `settings` parameter by one flag for each setting."""
    signature = inspect.signature(command)
    parameters = [parameter for name, parameter in signature.parameters.items() if name != "settings"]
    for setting in fields(Settings):
        kind, default = KINDS.get(setting.type, setting.type), setting.default
        text = setting.metadata["help"] + " May be repeated." * (setting.type == tuple[str, ...])
        flag = flag_of(setting.name)
        option = typer.Option(
            f"{flag}/--no-{flag[2:]}" if kind is bool else flag, help=text, show_default=bool(default)
        )
        default = None if default == () else default
        parameters.append(
            inspect.Parameter(
                setting.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option]
            )
        )

    @wraps(command)
    def run(**arguments: Any) -> None:
        values = {setting.name: arguments.pop(setting.name) for setting in fields(Settings)}
        given: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in values.items()
            if value is not None
        }
        command(settings=Settings(**given), **arguments)

    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
