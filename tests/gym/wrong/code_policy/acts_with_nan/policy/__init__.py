class Policy:
    def __init__(self, task):
        pass

    def act(self, observation):
        return [0, 0, float("nan"), 0]
