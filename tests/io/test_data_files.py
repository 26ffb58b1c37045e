"""The reader of LIBSVM text, against Python's own float() and a plain description of a line."""

import bz2
import gzip
import io
import lzma
import random
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpusvm.io import rows
from gpusvm.io.dataset import read_libsvm
from gpusvm.io.files import FileFault, writing
from tests.command_line import libsvm, refusal, run, text_of

pytestmark = pytest.mark.host_only

CLEAN = b"1 1:0.5 3:-2\n-1 2:1e-3\n2\n1 0:7 4:8\n"
MATRIX = [[0, 0.5, 0, -2, 0], [0, 0, 1e-3, 0, 0], [0] * 5, [7, 0, 0, 0, 8]]
NUMBER = rb"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"


def read(content, name="data"):
    Path(name).write_bytes(content)
    return read_libsvm(name)


def parse(content, n_leading=1):
    return rows.read_rows(io.BytesIO(content), "data", n_leading)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        b"\xef\xbb\xbf" + CLEAN,
        b"\n \n" + CLEAN.replace(b"\n", b"\n\t\n"),
        "# größe\n".encode() + CLEAN.replace(b"\n", b" # 9:9\n"),
        CLEAN.replace(b" ", b"\t"),
        CLEAN.replace(b" ", b"  ").replace(b"\n", b" \n ").replace(b":", b": "),
        CLEAN.rstrip(),
        CLEAN.replace(b" ", b" +"),
    ],
)
def test_the_manner_of_saving_changes_nothing(content):
    data = read(content)
    assert (data.X.toarray().tolist(), data.y.tolist()) == (MATRIX, [1, -1, 2, 1])


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_compressed_files(suffix, module):
    name, packed = f"data.{suffix}", module.compress(CLEAN)
    assert read(packed, name).X.toarray().tolist() == MATRIX
    with writing(name) as stream:
        stream.write(CLEAN)
    assert module.decompress(Path(name).read_bytes()) == CLEAN
    for damaged in (packed[:-9], CLEAN, packed[:25] + bytes(9) + packed[34:]):
        with pytest.raises(FileFault, match=f"^{name}: it cannot be read"):
            read(damaged, name)
    with pytest.raises(FileFault, match=r"must end in \.gz"):
        read(packed)


def test_standard_input():
    Path("data").write_bytes(CLEAN)
    run("train data")
    run("train -", stdin=CLEAN)
    assert text_of("stdin.model") == text_of("data.model")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cat 1:2", "expected a number as the label, and found 'cat'"),
        ("1:2 3:4", "there is no label before '1:2'"),
        ("1,2 1:2", "as the label, and found '1,2'"),
        ("1 qid:3 1:2", "expected index:value, and found 'qid:3'"),
        ("1 0.5 0.7", "expected index:value, and found '0.5'"),
        ("1 -1:2", "expected index:value"),
        ("1 2:1 1:1", "the index 1 is repeated or out of order"),
        ("1 2:1 2:1", "the index 2 is repeated"),
        ("1 99999999999999999999999:1", "past the limit of 2,147,483,645"),
        ("1 1:nan", "the value in '1:nan' is not a finite number"),
        ("1 1:0,5", "the value in '1:0,5'"),
        ("1 1:", "the value in '1:'"),
        ("1 1:1e999", "'1e999' is too large"),
        ("1e999 1:1", "'1e999' is too large"),
        ("nan 1:1", "the target 'nan' is not a number"),
        ("nano 1:1", "expected a number as the label"),
    ],
)
def test_an_error_gives_the_file_the_line_and_the_cause(line, cause):
    Path("bad").write_bytes(b"# a comment\r\n1 1:1\r\n\r\n" + line.encode() + b"\r\n1 1:2")
    message = refusal("train bad")
    assert message.startswith("gpusvm train: bad, line 4: ")
    assert cause in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no data"),
        (b"# nothing\n\n", "holds no data"),
        (CLEAN.decode().encode("utf-16"), "not UTF-16"),
        (b"My data\n" + CLEAN, "A title needs a #"),
        (b"a,b\n1,2\n", "a table --target"),
    ],
)
def test_other_kinds_of_file_are_named(content, cause):
    with pytest.raises(FileFault, match=cause):
        read(content)


def test_rows_may_wait_for_their_labels_as_nan():
    Path("train").write_bytes(CLEAN)
    Path("known").write_text("1 1:0.5\n1 2:1\n")
    Path("unknown").write_text("NaN 1:0.5\nnan 2:1\n")
    run("train train model")
    assert run("predict unknown model out") == ""
    assert text_of("out") == run("predict known model -")
    assert run("scale unknown") == libsvm("scale unknown")


def test_a_line_may_be_longer_than_many_chunks(monkeypatch):
    monkeypatch.setattr(rows, "_BYTES_PER_CHUNK", 100)
    line = b"1" + b"".join(b" %d:-1.5e-1" % index for index in range(1, 9001))
    assert parse(b" " * 999 + line + b"\r\n" + line).X.data.tolist() == [-0.15] * 18000


def spellings(rng):
    x = np.frombuffer(rng.randbytes(8))[0] if rng.random() < 0.3 else rng.gauss(0, 1)
    x = float(np.nan_to_num(x)) / 4 * 10.0 ** -rng.randrange(9)
    yield from (repr(x), f"{x:.17g}", f"{x:+.18E}", f"{x:.{rng.randrange(40)}e}", f"{x:.9f}")
    digits = "".join(rng.choices("0123456789", k=rng.randrange(1, 45)))
    cut = rng.randrange(len(digits) + 1)
    yield f"{digits[:cut]}.{digits[cut:]}e{rng.randrange(-340, 260)}"
    # Exactly between two floats, and a hair to either side.
    tie = (2 * rng.randrange(2**52, 2**53) + 1) * Fraction(2) ** rng.randrange(-20, 40)
    yield from (f"{int(tie * 10**20) + nudge}e-20" for nudge in (-1, 0, 1))
    yield str(int(tie))


def test_every_number_is_the_nearest_float():
    rng = random.Random(0)
    words = [word for _ in range(8000) for word in spellings(rng)]
    words += ["-0", "5e-324", "1.7976931348623157e308", "0e999999999999999999999", "1e23", "1."]
    leading, X, _ = parse("".join(f"{word} 3:{word}\n" for word in words).encode())
    expected = np.array([float(word) for word in words]).view(np.int64)
    assert_array_equal(leading.ravel().view(np.int64), expected)
    assert_array_equal(X.data.view(np.int64), expected)


def plainly(content, n_leading):
    """The rows, or the number of the first bad line."""
    form = rb"[ \t]*((?:%s(?:[ \t]+|$)){%d})((?:\+?\d+:[ \t]*%s(?:[ \t]+|$))*)"
    found = []
    for number, line in enumerate(content.splitlines(), 1):
        if not (line := line.partition(b"#")[0]).strip(b" \t"):
            continue
        if not (match := re.fullmatch(form % (NUMBER, n_leading, NUMBER), line)):
            return number
        entries = [(int(j), float(x)) for j, x in re.findall(rb"(\d+):\s*(\S+)", match[2])]
        indices, leading = [j for j, _ in entries], [*map(float, match[1].split())]
        if (
            indices != sorted(set(indices))
            or not np.isfinite([*leading, *dict(entries).values()]).all()
        ):
            return number
        found.append((number, leading, entries))
    return found


def test_mangled_text_is_read_as_described_or_refused_at_its_line(monkeypatch):
    rng, refused = random.Random(1), 0
    for _ in range(3000):
        monkeypatch.setattr(rows, "_BYTES_PER_CHUNK", rng.choice([1, 7, 30, 1000]))
        n_leading = rng.choice([1, 1, 3])
        text = bytearray(
            b"".join(b"-.5 " * (n_leading - 1) + line for line in CLEAN.splitlines(True))
        )
        for _ in range(rng.randrange(4)):
            at = rng.randrange(len(text) + 1)
            text[at : at + rng.randrange(2)] = rng.choices(
                b"019.eE+-: \t\r\n#x\0\xff", k=rng.randrange(3)
            )
        expected = plainly(bytes(text), n_leading)
        if isinstance(expected, int):
            refused += 1
            with pytest.raises(FileFault, match=f"^data, line {expected}: "):
                parse(text, n_leading)
            continue
        leading, X, lines = parse(text, n_leading)
        entries = np.split(np.column_stack([X.indices, X.data]), X.indptr[1:-1])
        entries = [[*map(tuple, each)] for each in entries[: len(lines)]]
        assert [*zip(lines, leading.tolist(), entries, strict=True)] == expected
    assert 500 < refused < 2500


def test_written_rows_are_read_back_bit_for_bit(monkeypatch):
    monkeypatch.setattr(rows, "_NUMBERS_PER_CHUNK", 50)
    rng = np.random.default_rng(0)
    values = rng.normal(size=(200, 9)) * 10.0 ** rng.integers(-300, 300, (200, 9))
    X = rows.csr_array(values[:, 2:] * (rng.random((200, 7)) < 0.3))
    rows.write_rows(stream := io.BytesIO(), values[:, :2], X, 17)
    leading, back, _ = parse(stream.getvalue(), 2)
    assert_array_equal(leading, values[:, :2])
    assert_array_equal(back.toarray(), X.toarray())


@pytest.mark.parametrize("digits", [6, 17])
def test_every_number_is_written_as_printf_would(digits):
    rng = random.Random(2)
    values = [float(word) for _ in range(4000) for word in spellings(rng)]
    values += [k / 256 for k in range(-999, 999)] + [
        -0.0,
        5e-324,
        999999.5,
        1234565.0,
        9.9999995e-5,
    ]
    for power in (float(f"1e{k}") for k in range(-310, 309)):
        values += [power, np.nextafter(power, 0), np.nextafter(power, np.inf)]
    column = np.array(values)[:, None]
    X = rows.csr_array((values, [2**31 - 3] * len(values), range(len(values) + 1)))
    rows.write_rows(stream := io.BytesIO(), column, X, digits)
    expected = [f"{x:.17g} {2**31 - 3}:{x:.{digits}g} " for x in values]
    assert stream.getvalue().decode().splitlines() == expected
