"""Where a goal image's points are in another view, to a fraction of a pixel."""

from mbrl.vision.matching.matcher import Matcher, Matches

__all__ = ["Matcher", "Matches"]
