"""Image recognition for long-tailed classes that also says 'unknown'."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ltood import events as events
from ltood.errors import LtoodError as LtoodError
from ltood.version import VERSION

__version__ = VERSION
_HOMES = {
    "Model": "inference.model",
    "export_onnx": "workflows.export",
    "selecting": "data.selection",
    "load": "workflows.running",
    **dict.fromkeys(("Options", "Result"), "inference.verdicts"),
    **dict.fromkeys(("add", "edit"), "workflows.edit"),
    **dict.fromkeys(("calibrate", "index", "stage2"), "workflows.refit"),
    **{name: f"workflows.{name}" for name in ("compare", "discover", "ensemble", "explain", "inspect", "train")},
}

if TYPE_CHECKING:  # what editors see
    from ltood.data.selection import selecting as selecting
    from ltood.inference.model import Model as Model
    from ltood.inference.verdicts import Options as Options
    from ltood.inference.verdicts import Result as Result
    from ltood.workflows.compare import compare as compare
    from ltood.workflows.discover import discover as discover
    from ltood.workflows.edit import add as add
    from ltood.workflows.edit import edit as edit
    from ltood.workflows.ensemble import ensemble as ensemble
    from ltood.workflows.explain import explain as explain
    from ltood.workflows.export import export_onnx as export_onnx
    from ltood.workflows.inspect import inspect as inspect
    from ltood.workflows.refit import calibrate as calibrate
    from ltood.workflows.refit import index as index
    from ltood.workflows.refit import stage2 as stage2
    from ltood.workflows.running import load as load
    from ltood.workflows.train import train as train
else:
    __all__ = ["LtoodError", "events", *_HOMES]

    def __getattr__(name: str) -> Any:
        """Import on first use, so that `ltood --help` does not wait for torch."""
        if name not in _HOMES:
            raise AttributeError(f"module 'ltood' has no attribute '{name}'")
        return getattr(import_module(f"ltood.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


# In a checkout, cli/ and configs/ lie beside this package. Installed, they are inside it.
_checkout = Path(__file__).parent.parent
if (_checkout / "pyproject.toml").is_file() and (_checkout / "configs" / "fast.yaml").is_file():
    __path__.append(str(_checkout))
