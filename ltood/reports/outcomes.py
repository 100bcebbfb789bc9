"""Reports on what the scoring options add: marks for review, names, verdicts on groups, counts."""

from ltood.errors import some
from ltood.inference.counts import Count
from ltood.inference.figures import Evaluation, Review, ReviewCost
from ltood.reports.blocks import Block, Table, Text, limited, percent


def outcomes_report(result: Evaluation) -> list[Block]:
    blocks: list[Block] = [_review(result.review)] if result.review else []
    if groups := result.group_verdicts:
        blocks.append(
            Text(
                f"They form {groups.groups:,} groups, of which {percent(groups.accuracy)}% are labelled rightly and "
                f"{percent(groups.rejected)}% are rejected."
            )
        )
    ranks = [(one.rank, *map(percent, (one.accuracy, one.named, one.right))) for one in result.ranks]
    names = [(name, percent(one.named), percent(one.right)) for name, one in result.names.items()]
    return [
        *blocks,
        *limited("Ranks", ["rank", "accuracy %", "named at this rank %", "of those, right %"], ranks, len(ranks)),
        *limited("Names at any rank", ["images", "named %", "of those, right %"], names, len(names)),
    ]


def _review(review: Review) -> Text:
    marked = f"At --max-error {review.max_error:g}, {percent(review.marked)}% of accepted images are marked for review."
    if review.pass_class is not None:
        return Text(
            f"{marked} Passing unmarked as {review.pass_class}: {percent(review.passed)}% of its own images, "
            f"and {percent(review.error)}% of the other classes'."
        )
    return Text(marked if review.error is None else f"{marked} Of the rest, {percent(review.error)}% are wrong.")


def review_costs_report(costs: list[ReviewCost]) -> list[Block]:
    if not costs:
        return []
    marked = {(cost.max_error, cost.prior): percent(cost.marked) for cost in costs}
    rates, priors = (dict.fromkeys(column) for column in zip(*marked))
    rows = [(f"{rate:g}", *(marked[rate, prior] for prior in priors)) for rate in rates]
    columns = ["--max-error", *(f"with --prior {prior}" for prior in priors)]
    return [Table("Review work: the % of accepted images that each rate marks", columns, rows)]


def counts_report(counts: dict[str, Count], grouped: bool) -> list[Block]:
    total, unit = sum(count.images for count in counts.values()) or 1, "groups" if grouped else "images"
    ranked = sorted(counts.items(), key=lambda item: -item[1].images)
    rows = [(name, f"{n.images:.1f}", f"{n.low} to {n.high}", percent(n.images / total)) for name, n in ranked]
    blocks = limited(
        f"Estimated counts of accepted {unit}", ["class", unit, "90% interval", "share %"], rows, len(rows)
    )
    if doubtful := [name for name, count in ranked if count.unfamiliar]:
        blocks.append(
            Text(
                f"Less familiar than their held-out images: {some(doubtful, 12)}. Something new may have been counted "
                "among them, and their intervals allow for that. Look for it with ltood discover."
            )
        )
    return blocks
