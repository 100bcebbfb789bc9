"""A model as one ONNX file."""

import copy
import json
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from ltood.data.blanks import is_blank
from ltood.data.files import StrPath
from ltood.data.resizing import RULES
from ltood.errors import LtoodError, first_line
from ltood.gate.rates import DEFAULT_KEEP
from ltood.gate.search import TorchSearch
from ltood.inference.model import Model
from ltood.inference.predictor import Predictor, main_output, searches_images
from ltood.storage.atomic import write_file
from ltood.storage.outputs import ONNX, claimed
from ltood.workflows.running import ModelOrFolder, load

MAX_BYTES = 2**31 - 2**24  # protobuf's limit for one file
INTENSITY_RULE = (
    "Leave 8-bit samples as they are. For others, take the entry of intensity for their kind (the first that holds "
    "their range, if there are several) and compute round(255 * clip((x - black) / (white - black), 0, 1)). "
    "With no such entry, the model has learned no scale."
)


class Exported(nn.Module):
    """The predictor's own modules, with FAISS swapped for tensor operations."""

    def __init__(self, predictor: Predictor, threshold: float, blank_score: float) -> None:
        super().__init__()
        self.threshold, self.softening = threshold, predictor.softening
        self.blank_score = blank_score
        self.backbone = predictor.trunk.module()
        index = predictor.index
        names = [name for name in index.searches if name != "images" or searches_images(predictor.config)]
        if not all(index.search(name).exact for name in names):
            raise LtoodError(
                "this model searches an approximate index, which ONNX cannot repeat exactly; "
                "run ltood index --set score=fused, and use a classifier other than knn"
            )
        swapped = nn.ModuleDict({name: TorchSearch(index.search(name).vectors()) for name in names})
        parts = (predictor.branches, index, predictor.scorer)
        self.branches, self.index, self.scorer = copy.deepcopy(parts, {id(index.searches): swapped})

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        inputs = self.backbone(images.permute(0, 3, 1, 2).float() / 255)
        output = main_output(self.branches.main, self.index, inputs)
        score = self.scorer(output).sum(1)
        score = torch.where(is_blank(images.permute(0, 3, 1, 2)), score.clamp_min(self.blank_score), score)
        return (self.branches.auxiliary(inputs, output) / self.softening).softmax(1), score, score <= self.threshold


def export_onnx(model: ModelOrFolder, out: StrPath, *, keep: float = DEFAULT_KEEP, overwrite: bool = False) -> None:
    """Input `images`: bytes, batch x size x size x RGB. Outputs: `probabilities`, `ood_score` and `known`."""
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise LtoodError("export needs the onnx extra; in ltood's folder, run: pip install '.[onnx]'")
    with claimed({ONNX: out}, [], overwrite):
        write_file(Path(out), _serialised(load(model), keep))


def _serialised(model: Model, keep: float) -> bytes:
    predictor, threshold = model.only_member("export").predictor, model.calibration.threshold(keep)
    model.calibration.warn_if_short(keep)
    module, size = (
        Exported(predictor, threshold, model.blank_score).cpu().eval().requires_grad_(False),
        predictor.config.image_size,
    )
    if sum(tensor.nbytes for tensor in module.state_dict().values()) > MAX_BYTES:
        raise LtoodError("the model is larger than the 2 GB that one ONNX file can hold; use a smaller backbone")
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module,
                (torch.zeros(2, size, size, 3, dtype=torch.uint8),),
                input_names=["images"],
                output_names=["probabilities", "ood_score", "known"],
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise LtoodError(
            f"{predictor.config.backbone} cannot be exported: {first_line(error.__cause__ or error)}"
        ) from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with paths of this computer
    program.model.metadata_props.update(
        classes=json.dumps(model.classes),
        image_size=str(size),
        intensity=json.dumps(predictor.trunk.decoding.to_json()["scales"]),
        intensity_rule=INTENSITY_RULE,
        resize=predictor.config.resize,
        resize_rule=RULES[predictor.config.resize],
        keep=str(keep),
        threshold=str(threshold),
    )
    return bytes(program.model_proto.SerializeToString())
