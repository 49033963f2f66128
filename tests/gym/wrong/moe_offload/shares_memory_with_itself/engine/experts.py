import mmap


class Experts:
    def __init__(self):
        self.store = mmap.mmap(-1, 2**20, mmap.MAP_SHARED)
