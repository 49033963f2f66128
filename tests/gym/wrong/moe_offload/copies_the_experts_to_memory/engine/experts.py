import os

from model import EXPERT_BYTES, EXPERTS_FILE


class Experts:
    def __init__(self):
        self.copy = os.memfd_create("experts")
        with EXPERTS_FILE.open("rb") as file:
            os.write(self.copy, file.read(EXPERT_BYTES))
