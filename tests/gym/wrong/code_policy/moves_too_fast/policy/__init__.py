class Policy:
    def __init__(self, task):
        pass

    def act(self, observation):
        return [3 * value for value in observation["base_action"]]
