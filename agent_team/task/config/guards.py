"""The `guards:` of eat/config.yaml: limits on the eval's metrics that a candidate must keep."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from agent_team.task.config.values import Section, from_text
from agent_team.units import parse_fraction


def _share(text: str) -> float:
    share = parse_fraction(text)
    if "%" not in text and share >= 0.1:
        raise ValueError(f"{text!r} is ambiguous; add a percent sign, as in 0.5%")
    return share


Share = Annotated[float, from_text(_share), Field(ge=0)]
_Limit = Annotated[float, Field(allow_inf_nan=False)]


class Guard(Section):
    """The limits on every metric whose name matches one pattern."""

    max: _Limit | None = None
    min: _Limit | None = None
    max_increase: Share | None = None
    max_decrease: Share | None = None
    """Shares of the baseline's value. The guard is broken only if the change is proven to exceed them."""

    @property
    def relative(self) -> bool:
        return self.max_increase is not None or self.max_decrease is not None

    @model_validator(mode="before")
    @classmethod
    def _has_keys(cls, given: object) -> object:
        if not isinstance(given, dict | Guard):
            raise ValueError("write its limits with their keys, such as {max: 512} or {max_increase: 2%}")
        return given

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.max is None and self.min is None and not self.relative:
            raise ValueError("give at least one of max, min, max_increase and max_decrease")
        if self.max is not None and self.min is not None and self.min > self.max:
            raise ValueError(f"min ({self.min:g}) is above max ({self.max:g})")
        return self
