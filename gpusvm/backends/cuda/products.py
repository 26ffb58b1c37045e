"""K[rows, columns] · weights for the host, in pieces that fill the card and fit its memory."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpusvm.backends.cuda.device import Device, launch_waves
from gpusvm.backends.cuda.evaluator import PlacedTerms
from gpusvm.backends.cuda.points import bytes_per_point
from gpusvm.backends.cuda.shared import SharedRows
from gpusvm.backends.cuda.values import (
    ComputedValues,
    RectangleBounds,
    Values,
    rectangle_buffers,
    run,
    weights_per_rectangle,
)
from gpusvm.backends.protocol import Product, renumbered
from gpusvm.core.arrays import Array, Precision, split
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import Kernel

_BYTES_PER_INDEX = 20  # of a row or column of a product


def multiply(
    shared: SharedRows, kernel: Kernel, products: Sequence[Product], real: Precision
) -> list[Array]:
    if _are_columns_of_a_block(shared, kernel, products):
        return _block(shared, kernel, products)
    device, index_bytes = shared.device, _BYTES_PER_INDEX
    values = shared.at_hand(kernel, real) or shared.at_hand(kernel, np.float64)
    if values is None:
        n_rows, point_bytes = shared.X.shape[0], bytes_per_point(shared.X, real)
        many = sum(len(each.rows) + len(each.columns) for each in products) > n_rows
        takes_all = many and n_rows * point_bytes <= shared.room()  # sooner than see which count
        needed, narrowed = (np.arange(n_rows), products) if takes_all else renumbered(products)
        if len(needed) * point_bytes <= shared.room():
            near = shared.neighbours.near(kernel, real)
            points = shared.prepare(kernel, real, needed)
            values = ComputedValues(device, kernel, points, near=near and near.of(device, needed))
            products = narrowed
        else:
            index_bytes += point_bytes  # each wave prepares its own

    room, results = shared.room(), [np.zeros(len(each.rows)) for each in products]
    longest = max(room // (2 * index_bytes), 1)
    cut = list(_cut(products, results, longest))
    rectangle_bytes = 8 * weights_per_rectangle(kernel, shared.X.shape[1])
    needs = [
        index_bytes * (len(each.rows) + len(each.columns)) + rectangle_bytes for each, _ in cut
    ]
    for wave in launch_waves(np.array(needs, np.int64), room):
        pieces, totals = zip(*cut[wave], strict=True)
        parts = (
            _run(device, values, pieces)
            if values
            else _prepare_and_run(shared, kernel, real, pieces)
        )
        for total, part in zip(totals, parts, strict=True):
            total += part
    return results


def _are_columns_of_a_block(
    shared: SharedRows, kernel: Kernel, products: Sequence[Product]
) -> bool:
    """Whether the products are single columns over the same rows.

    Taken one by one, each would occupy whole tiles.
    """
    if len(products) < 2 or kernel.is_linear or kernel.is_precomputed:
        return False
    rows, point_bytes = products[0].rows, bytes_per_point(shared.X, np.float64)
    needed = (len(rows) + len(products)) * point_bytes + 8 * len(rows) * len(products)
    alike = all(each.rows is rows and len(each.columns) == 1 for each in products)
    return alike and len(rows) > 0 and needed <= shared.room()


def _block(shared: SharedRows, kernel: Kernel, products: Sequence[Product]) -> list[Array]:
    """Compute single-column products in float64, as a prediction with an output for each."""
    rows, columns, weights = zip(*products, strict=True)
    each, picks = np.arange(len(products)), np.concatenate(columns)
    # The vectors come as points, so the expansion needs only to have as many.
    model = Expansion(kernel, picks[:, None], len(each), each, each, np.concatenate(weights))
    terms = PlacedTerms(shared.device, shared.prepare(kernel, np.float64, picks), model)
    points = shared.prepare(kernel, np.float64, rows[0])
    return list(terms.start(points)().result.T)


def _cut(
    products: Sequence[Product], results: Sequence[Array], longest: int
) -> Iterator[tuple[Product, Array]]:
    """Yield the products in pieces, each with the view of the result that it adds to."""
    for product, result in zip(products, results, strict=True):
        rows, columns, weights = product
        if 0 < len(rows) <= longest and 0 < len(columns) <= longest:
            yield product, result
            continue
        for top in range(0, len(rows), longest):
            for left in range(0, len(columns), longest):
                down, along = slice(top, top + longest), slice(left, left + longest)
                yield Product(rows[down], columns[along], weights[along]), result[down]


def _prepare_and_run(
    shared: SharedRows, kernel: Kernel, real: Precision, products: Sequence[Product]
) -> list[Array]:
    needed, products = renumbered(products)
    values = ComputedValues(shared.device, kernel, shared.prepare(kernel, real, needed))
    return _run(shared.device, values, products)


def _run(device: Device, values: Values, products: Sequence[Product]) -> list[Array]:
    buffers, n_rows = (
        rectangle_buffers(device, values, products),
        [len(each.rows) for each in products],
    )
    run(
        values.update(
            buffers, RectangleBounds.within(n_rows, [len(each.columns) for each in products])
        )
    )
    return split(device.download(buffers["f"]), n_rows)
