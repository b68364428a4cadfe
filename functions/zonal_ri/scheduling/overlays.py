"""NodeOverlays, applied to one NodePool's menu."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from zonal_ri.scheduling.labels import is_custom
from zonal_ri.scheduling.menu import Mask, Menu, Prices
from zonal_ri.scheduling.objects import NodeOverlay

NodeLabels = Mapping[str, str]

_MOST = 2**62


def without_conflicts(
    overlays: Iterable[NodeOverlay], scopes: Sequence[tuple[Menu, NodeLabels]]
) -> tuple[list[NodeOverlay], list[str]]:
    """The overlays that stand, heaviest first, and why the others do not."""
    kept: list[tuple[NodeOverlay, list[Mask | None]]] = []
    warnings = []
    for overlay in sorted(overlays, key=lambda o: (o.spec.weight, o.name), reverse=True):
        masks = [_selected(overlay, *scope) for scope in scopes]
        if rival := next((other for other, its in kept if _clash(overlay, masks, other, its)), None):
            warnings.append(
                f"NodeOverlay {overlay.name} is dropped: {rival.name} has its weight, on the same offering"
            )
        else:
            kept.append((overlay, masks))
    return [overlay for overlay, _ in kept], warnings


def apply(heaviest_first: Sequence[NodeOverlay], menu: Menu, node_labels: NodeLabels) -> Menu:
    for overlay in reversed(heaviest_first):
        if (selected := _selected(overlay, menu, node_labels)) is None:
            continue
        if _sets_price(overlay):
            steering = np.where(selected, _price(overlay, menu.prices), menu.steering)
            menu = replace(menu, steering=steering)
        types = selected.any(axis=(0, 1))
        for resource, amount in overlay.spec.capacity.items():
            added = {resource: np.where(types, min(amount, _MOST), menu.capacity.get(resource, 0))}
            menu = replace(
                menu, capacity={**menu.capacity, **added}, allocatable={**menu.allocatable, **added}
            )
    return menu


def _selected(overlay: NodeOverlay, menu: Menu, node_labels: NodeLabels) -> Mask | None:
    """None when the overlay is for other NodePools."""
    wanted = overlay.spec.requirements
    if not all(wanted[key].admits(node_labels.get(key)) for key in wanted if is_custom(key)):
        return None
    return menu.passing(menu.checks(wanted, {}))


def _clash(a: NodeOverlay, a_masks: list[Mask | None], b: NodeOverlay, b_masks: list[Mask | None]) -> bool:
    same_subject = (_sets_price(a) and _sets_price(b)) or a.spec.capacity.keys() & b.spec.capacity.keys()
    if a.spec.weight != b.spec.weight or not same_subject:
        return False
    return any(
        x is not None and y is not None and (x & y).any() for x, y in zip(a_masks, b_masks, strict=True)
    )


def _sets_price(overlay: NodeOverlay) -> bool:
    return overlay.spec.price is not None or overlay.spec.price_adjustment is not None


def _price(overlay: NodeOverlay, listed: Prices) -> Prices:
    if (change := overlay.spec.price_adjustment) is None:
        return np.full_like(listed, float(overlay.spec.price or 0))
    return np.maximum(
        0, listed * (1 + float(change[:-1]) / 100) if change.endswith("%") else listed + float(change)
    )
