"""How metrics mislead, as experiments to run.

They follow Theis, van den Oord and Bethge, "A note on the evaluation of generative models" (2016).
"""

from fastgm.pitfalls.finding import Finding
from fastgm.pitfalls.running import NAMES, run

__all__ = ["NAMES", "Finding", "run"]
