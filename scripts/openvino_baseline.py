"""The timm network exported to OpenVINO, in its default precision, with one stream a core."""

import copy
import os
import sys
from collections.abc import Sequence
from typing import Any

import torch
from timm_baseline import Files


def import_openvino() -> Any:
    """Importing OpenVINO reports to Intel, unless its telemetry package is missing or told not to."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # older releases ignore the variable
    import openvino

    return openvino


def export(network: Any, cores: int) -> Any:
    openvino, example = import_openvino(), torch.zeros(1, 3, 224, 224)
    model = openvino.convert_model(torch.export.export(copy.deepcopy(network).cpu().eval(), (example,)))
    return openvino.compile_model(model, "CPU", {"NUM_STREAMS": cores, "INFERENCE_NUM_THREADS": cores})


def precision(compiled: Any) -> str:
    return str(compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name())


def classify(compiled: Any, paths: Sequence[str]) -> list[int]:
    files, labels, threads = Files(paths, [0] * len(paths), False), [0] * len(paths), torch.get_num_threads()

    def keep(request: Any, row: int) -> None:
        labels[row] = int(request.get_output_tensor().data.argmax())

    # Twice as many requests as streams, so that none waits for the decoder.
    queue = import_openvino().AsyncInferQueue(compiled, 2 * compiled.get_property("NUM_STREAMS"))
    queue.set_callback(keep)
    torch.set_num_threads(1)  # or its idle threads spin on OpenVINO's cores
    try:
        for row in range(len(files)):
            queue.start_async(files[row][0][None].numpy(), row)
        queue.wait_all()
    finally:
        torch.set_num_threads(threads)
    return labels
