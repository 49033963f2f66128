from model import EXPERTS_FILE


class Experts:
    def __init__(self):
        self.all = EXPERTS_FILE.read_bytes()
