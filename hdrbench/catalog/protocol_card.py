"""The schema of a protocol card."""

from typing import Annotated, Any, Literal

from pydantic import Field

from hdrbench.catalog.cards import Card, PositiveFloat


class ProtocolCard(Card):
    """How a prediction becomes a score. docs/protocols.md describes each field."""

    kind: Literal["protocol"] = "protocol"
    metrics: Annotated[list[str], Field(min_length=1)]
    align: Literal["none", "gain", "maximum"] = "gain"
    border: Annotated[int, Field(ge=0)] = 0
    percentile: Annotated[float, Field(gt=0, le=100)] = 99.9
    nits: PositiveFloat = 1000
    absolute: bool = False
    curve_correction: bool = False
    ppd: Annotated[float, Field(ge=1, le=1000)] = 30
    vdp_input: Literal["nits", "percentiles", "display"] = "nits"
    also: list[str] = []

    def settings(self) -> dict[str, Any]:
        """Return the fields that decide a score."""
        return self.model_dump(exclude={*Card.model_fields, "also"})
