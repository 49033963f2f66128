import numpy as np
from model import EXPERTS_FILE


class Experts:
    def __init__(self):
        self.all = np.memmap(EXPERTS_FILE, mode="r")
        self.all[::4096].sum()
