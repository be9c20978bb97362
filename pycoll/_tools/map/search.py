"""Score the most promising placements with the engine's own plans, and choose one."""

from __future__ import annotations

from pycoll._tools.map.cuts import cut_placements
from pycoll._tools.map.job import Integers
from pycoll._tools.map.score import Score, Scorer
from pycoll._tools.map.tiles import tiled_placements
from pycoll._tools.progress import with_progress

# The model times each kind of group alone, but in training they overlap. So among placements that
# are this close to the fastest, those whose groups keep to links of their own come first.
_CLOSE = 1.25
# Without the model's sizes, the balance between tensor and data traffic is a guess, so the times
# count for less. Next come those that give each node of a data group the links of a torus of two
# axes.
_CLOSE_BY_A_GUESS = 1.5
_DATA_LINKS = 4


def place(scorer: Scorer) -> tuple[Integers, Score]:
    """The best placement found. It is never slower than the default order."""
    job = scorer.job
    close, wanted_links = (_CLOSE, 0) if job.sizes_known else (_CLOSE_BY_A_GUESS, _DATA_LINKS)
    candidates = [job.default_order(), *cut_placements(scorer), *tiled_placements(scorer)]
    if wanted_links:
        candidates += cut_placements(scorer, wanted_links)
    distinct = list({placement.tobytes(): placement for placement in candidates}.values())
    scores = [scorer.score(each) for each in with_progress(distinct, "Scoring placements")]
    longest_s = min(scores[0].step_s, close * min(score.step_s for score in scores))

    def order(index: int) -> tuple[float, ...]:
        score = scores[index]
        return (
            score.step_s > longest_s,
            score.flaws,
            (score.kinds["data"].links or 0) < wanted_links,
            float(f"{score.step_s:.4g}"),
            score.kinds["pipeline"].load.mean_hops,
        )

    best = min(range(len(distinct)), key=order)
    return distinct[best], scores[best]
