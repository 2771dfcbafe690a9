"""An evaluation with an empty compile cache, which a helper process shortens."""

import tempfile

from . import commands
from .jobs import SCALE


class FirstEvaluation(commands._InFolder):
    params = (["evaluate", "demo"],)
    repeat = 1

    def setup(self, command):
        super().setup(command)
        if SCALE < 1:
            # Compiling takes as long at any scale.
            raise NotImplementedError

    def time_command(self, command):
        self.fastgm(commands.COMMANDS[command], NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=self.folder.name))
