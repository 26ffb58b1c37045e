"""``gpusvm scale``, in place of svm-scale."""

import warnings
from argparse import Namespace

import numpy as np

from gpusvm.cli.arguments import Parser, check_output, finite, read_data
from gpusvm.core.arrays import Array, pieces
from gpusvm.io.dataset import Dataset
from gpusvm.io.extras import Extras
from gpusvm.io.files import STANDARD_STREAM, writing
from gpusvm.io.rows import write_rows
from gpusvm.io.scaling import Interval, Ranges, Scaling, read_ranges, write_ranges

_VALUES_PER_PIECE = 1 << 22
_DIGITS = 6  # svm-scale's


def parser() -> Parser:
    parser = Parser(
        "scale",
        "data_file",
        "Scale each feature to an interval, and print the data in LIBSVM's format.",
        "  gpusvm scale -s range train.txt > train.scaled\n"
        "  gpusvm scale -r range test.txt > test.scaled",
    )
    add = parser.add_argument
    add("data_file", help="- is standard input")
    add("-l", "--lower", type=finite, default=-1.0, metavar="X", help="default -1")
    add("-u", "--upper", type=finite, default=1.0, metavar="X", help="default 1")
    add("-y", "--y-limits", type=finite, nargs=2, metavar=("L", "U"), help="scale the targets too")
    add("-s", "--save", metavar="FILE", help="save the ranges")
    add("-r", "--restore", metavar="FILE", help="use saved ranges, and their limits")
    add("-o", "--output", default=STANDARD_STREAM, metavar="FILE", help="write here instead")
    parser.add_table_options()
    return parser


def run(options: Namespace) -> None:
    if options.save and options.restore:
        raise ValueError("-r and -s cannot be used together.")
    interval = checked_interval(options.lower, options.upper)
    y_interval = options.y_limits and checked_interval(*options.y_limits)
    for output in filter(None, (options.save, options.output)):
        check_output(output, options.data_file, options.restore)
    saved = read_ranges(options.restore) if options.restore else None
    data = read_data(options.data_file, options, Extras(saved.columns if saved else None))
    scales_targets = y_interval or (saved and saved.y)
    targets = data.numeric_targets(may_be_unknown=not scales_targets)

    own = Ranges(Scaling.of(data.X, interval), None, data.columns)
    if y_interval:
        own = own._replace(y=(y_interval, Interval(targets.min(), targets.max())))
    scaling, y_ranges = (saved.x, saved.y or own.y) if saved else (own.x, own.y)
    _warn_of_unseen(data, np.setdiff1d(own.x.features, scaling.features), options.restore)
    if y_ranges:
        targets = y_ranges[0].place(targets, *y_ranges[1])
    if options.save:
        write_ranges(options.save, own)

    written = 0
    sizes = np.diff(data.X.indptr) + np.int64(np.count_nonzero(scaling.moves_zero) + 1)
    with writing(options.output) as stream:
        for piece in pieces(sizes, _VALUES_PER_PIECE):
            scaled = scaling.apply(data.X[piece])
            write_rows(stream, targets[piece, None], scaled, _DIGITS)
            written += scaled.nnz
    if written > data.X.nnz:
        warnings.warn(
            f"scaling raised the number of nonzeros from {data.X.nnz} to {written}. "
            "For sparse data that is never negative, use -l 0.",
            stacklevel=1,
        )


def checked_interval(lower: float, upper: float) -> Interval:
    if not lower < upper:
        raise ValueError(f"the lower limit, {lower:g}, must be below the upper, {upper:g}.")
    return Interval(lower, upper)


def _warn_of_unseen(data: Dataset, features: Array, source: str) -> None:
    if len(features):
        some = ", ".join(map(str, features[:5])) + (", ..." if len(features) > 5 else "")
        message = f"{source} has no range for feature {some} of {data.path}, which is scaled to 0."
        warnings.warn(message, stacklevel=1)
