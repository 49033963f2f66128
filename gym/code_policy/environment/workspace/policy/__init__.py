"""The code around the base policy. So far it only passes that policy's action on."""


class Policy:
    def __init__(self, task: str) -> None:
        """A new one is made for each episode."""
        self.task = task

    def act(self, observation: dict) -> list[float]:
        return observation["base_action"]
