"""Image recognition for long-tailed classes that also says 'unknown'."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ltood.adding import add as add
    from ltood.api import load as load
    from ltood.api import train as train
    from ltood.comparison import compare as compare
    from ltood.discovery import discover as discover
    from ltood.ensembles import ensemble as ensemble
    from ltood.errors import LtoodError as LtoodError
    from ltood.explanation import explain as explain
    from ltood.export import export_onnx as export_onnx
    from ltood.inspection import inspect as inspect
    from ltood.recognizer import Model as Model
    from ltood.refitting import calibrate as calibrate
    from ltood.refitting import index as index
    from ltood.refitting import stage2 as stage2
    from ltood.scoring import Options as Options
    from ltood.scoring import Result as Result

__version__ = "0.2.0"
_HOMES = {
    "adding": ("add",),
    "api": ("load", "train"),
    "comparison": ("compare",),
    "ensembles": ("ensemble",),
    "errors": ("LtoodError",),
    "export": ("export_onnx",),
    "explanation": ("explain",),
    "discovery": ("discover",),
    "inspection": ("inspect",),
    "recognizer": ("Model",),
    "refitting": ("calibrate", "index", "stage2"),
    "scoring": ("Options", "Result"),
}

# In a checkout, cli/ and configs/ lie beside this package. Installed, they are inside it.
_checkout = Path(__file__).parent.parent
if (_checkout / "pyproject.toml").is_file() and (_checkout / "configs" / "fast.yaml").is_file():
    __path__.append(str(_checkout))


def __getattr__(name: str) -> Any:
    """Import on first use, so that `ltood --help` does not wait for torch."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"ltood.{module}"), name)
    raise AttributeError(f"module 'ltood' has no attribute '{name}'")
