"""The report on whatever ltood saved: a model, an evaluation, a comparison or a table of scores."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from ltood.data.files import check_present
from ltood.errors import LtoodError, first_line
from ltood.inference.evaluation import held_out_evaluation
from ltood.inference.figures import Evaluation
from ltood.inference.outcomes import review_costs
from ltood.reports.blocks import Block
from ltood.reports.images import scores_report
from ltood.reports.measures import comparison_report, evaluation_report, model_report
from ltood.storage.results import JSON_LINES, read_rows
from ltood.workflows.running import load
from ltood.workflows.score_files import Tally


class Report(NamedTuple):
    blocks: list[Block]
    figures: dict[str, Any]  # for JSON


def report_on(path: Path) -> Report:
    check_present([path], "give a model, or a file from score, eval or compare")
    if path.is_dir():
        model = load(path, "cpu")
        held = held_out_evaluation(model)
        held.review_costs = review_costs(model, held.keep)
        configs = [one.config.model_dump() for one in model.predictors]
        return Report(
            model_report(model, held), held.model_dump() | {"unreadable": model.unreadable, "configs": configs}
        )
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx", *JSON_LINES):
        tally = Tally()
        for row in read_rows(path):
            tally.add(row)
        return Report(scores_report(tally), {"statuses": tally.statuses, "labels": tally.labels})
    try:
        figures = json.loads(path.read_bytes())
        if figures["kind"] == "ltood-comparison":
            from ltood.workflows.compare import Comparison

            return Report(comparison_report(Comparison(**figures)), figures)
        return Report(evaluation_report(Evaluation(**figures)), figures)
    except OSError as error:
        raise LtoodError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise LtoodError(f"{path} is not a file that ltood eval or compare wrote ({first_line(error)})") from error
