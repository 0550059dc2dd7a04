"""NephroLens: interpretable measurements of kidney histology.

Each command is a function of the same name here. They are imported on first use, so importing the package is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nephrolens.errors import Cancelled, InputError
from nephrolens.options import Settings
from nephrolens.progress import reporting

if TYPE_CHECKING:
    from nephrolens.api.slides import convert, measure

_MODULES = {
    "measure": "api.slides",
    "convert": "api.slides",
}
__all__ = ["Cancelled", "InputError", "Settings", "convert", "measure", "reporting"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'nephrolens' has no attribute '{name}'")
    return getattr(import_module(f"nephrolens.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
