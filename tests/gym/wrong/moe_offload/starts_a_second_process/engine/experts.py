import os


class Experts:
    def __init__(self):
        if os.fork() == 0:
            os._exit(0)
