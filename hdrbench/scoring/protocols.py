"""Finding, overriding and fingerprinting protocols."""

from collections.abc import Sequence

from hdrbench import metrics
from hdrbench.catalog.protocol_card import ProtocolCard
from hdrbench.catalog.registry import find_card, load_cards, validate_record
from hdrbench.errors import InputError
from hdrbench.files import compute_digest
from hdrbench.scoring.metric_registry import get_metric, get_metric_function

SCORING_VERSION = 1
"""Part of every protocol key. Increment it whenever a change to this package moves scores."""


def find_protocol(name: str) -> ProtocolCard:
    """Load the protocol with this name, or from this path.

    Raises:
        InputError: If there is no such protocol, it names an unknown metric, or a file reuses the name of a
            protocol with other settings.
    """
    protocol = find_card(ProtocolCard, name)
    registered = load_cards(ProtocolCard).get(protocol.name)
    if registered and registered.settings() != protocol.settings():
        raise InputError(f"{protocol.path}: {protocol.name!r} is the name of another protocol; rename this one")
    try:
        for key in protocol.metrics:
            get_metric_function(key)
    except InputError as error:
        raise InputError(f"{protocol.path}: {error}") from None
    return protocol


def override_protocol(name: str, metric_keys: Sequence[str] = (), ppd: float | None = None) -> ProtocolCard:
    """Load a protocol, optionally with other metrics or another viewing distance.

    Args:
        name: The name or path of the protocol.
        metric_keys: Replaces the protocol's metrics, unless it is empty.
        ppd: Replaces the protocol's pixels per degree. This changes scores, so the result gets another name.

    Raises:
        InputError: If the protocol, a metric or `ppd` is invalid, or a metric's extra is not installed.
    """
    original = find_protocol(name)
    for key in metric_keys:
        get_metric_function(key)
    changes = {"metrics": list(metric_keys) or original.metrics, "ppd": original.ppd if ppd is None else ppd}
    protocol = validate_record(ProtocolCard, original.model_dump() | changes, "options")
    if protocol.ppd != original.ppd:
        protocol = protocol.model_copy(update={"name": f"{original.name} at {protocol.ppd:g} ppd"})
    require_extras(protocol)
    return protocol


def require_extras(protocol: ProtocolCard) -> None:
    """Raise InputError, with the install command, if a metric of `protocol` needs an extra that is not installed."""
    for spec in map(get_metric, protocol.metrics):
        if spec.extra:
            try:
                metrics.require(spec.extra)
            except InputError as error:
                raise InputError(f"{spec.label} of protocol {protocol.name}: {error}") from None


def compute_protocol_key(protocol: ProtocolCard) -> str:
    """Hash everything about `protocol` that decides a score."""
    metric_versions = [get_metric(key).version for key in protocol.metrics]
    return compute_digest(SCORING_VERSION, protocol.settings(), metric_versions)
