"""tests/memory/survey.py on the stand-in, with the same arguments."""

import sys

from tests.memory import survey
from tests.standin import server, shadow

if __name__ == "__main__":
    server.answer_triton_kernels()
    with shadow.Shadow():
        survey.main(*sys.argv[1:])
