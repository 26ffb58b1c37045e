"""Damaged LIBSVM models and range files, and files that are written whole or not at all."""

import gzip
import os
import random
import re
import stat
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpusvm
from gpusvm import load_libsvm, save_libsvm
from gpusvm.core.kernel import KINDS, NAMES, TANIMOTO, TRAITS
from gpusvm.io import libsvm_model
from gpusvm.io.files import writing
from tests.command_line import attempt, libsvm, peak_bytes, refusal, run, text_of, write_data
from tests.support import blobs

pytestmark = pytest.mark.host_only


@pytest.fixture
def model():
    X, y = blobs(9, 2, 3)
    write_data("data", X.round(1), y)
    run("train -b 1 -t 1 -c 1e-3 data model")
    return text_of("model")


@pytest.mark.parametrize(
    ("pattern", "replacement", "fault"),
    [
        (r"[^\n]*\n\Z", "", "total_sv is 9, but 8 support vectors follow"),
        (r"\Z", "1 1 1:1\n", "total_sv is 9, but 10 support"),
        (r"2:\S+ \n\Z", "", "cut short: its last line .* lacks the index 2 of all"),
        (r"\S+ \n\Z", "2:", "line 22: the value in '2:'"),
        (r"rho \S+", "rho 1.#INF", "rho has '1.#INF'"),
        (r"(?s)nr_sv.*", "", "cut short: its header"),
        ("nr_class 3", "nr_class 2000000000", r"rho has 3 value\(s\)"),
        ("nr_sv 3 3 3", "nr_sv 3 3 2", "nr_sv adds up to 8, but total_sv is 9"),
        ("nr_sv 3 3 3", "nr_sv 5 5 -1", "nr_sv has -1"),
        (r"label .*", "label 1 1 2", "label names a class twice"),
        (r"gamma .*\n", "", "gamma is missing"),
        (r"gamma .*", "gamma nan", "gamma has 'nan'"),
        (r"probB .*\n", "", "probB is missing"),
        ("c_svc", "d_svc", "svm_type is 'd_svc'"),
        ("degree 3", "degree 3\ndegree 4", "line 4: the model has a second degree"),
        (r"SV\n\S+", "SV\n", "line 14: expected 2 coefficients"),
        (r"\A", "1 1:2\n", "line 1: this is not a model file"),
        (r"\A", 'gpusvm {"format": 99}\n', "from a later gpusvm"),
        (r"\A", 'gpusvm {"format": 1\n', "gpusvm cannot be read"),
    ],
)
def test_a_damaged_model_names_the_file_and_the_fault(model, pattern, replacement, fault):
    Path("bad").write_text(re.sub(pattern, replacement, model, count=1))
    with pytest.raises(ValueError, match=f"^bad.*{fault}"):
        load_libsvm("bad")
    assert re.search(fault, refusal("predict data bad out"))
    assert not Path("out").exists()


def test_no_beginning_of_a_model_passes_for_one_in_silence(model):
    doubted = 0
    for size in range(len(model) - 1):
        Path("cut").write_text(model[:size])
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            with pytest.raises((ValueError, UserWarning), match=r"^cut") as caught:
                load_libsvm("cut")
        doubted += caught.type is UserWarning
    assert 0 < doubted <= len(model.split(":")[-1])  # Only a cut in the last number cannot be told.


def in_java(text):
    return re.sub(r"(?m)(:\S+ )$", r"\1-1:0.0 ", text).replace("e-0", "E-")


def in_thundersvm(text):
    text = re.sub(r"(?m)^(rho|label|nr_sv|prob.) .*", r"\g<0> ", text)
    return text.replace("SV\n", "coef \n0.5 -1e-05 \n-0.25 3 \nSV \n")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.removesuffix("\n"),
        lambda text: text.rstrip(),
        in_java,
        lambda text: in_java(text).replace("-1:0.0 ", "-1:NaN 7:1"),
        in_thundersvm,
        lambda text: re.sub(r"(rho \S+) ", r"\1\n", text),
        lambda text: text.replace("SV\n", "SV follow\n"),
    ],
)
def test_the_writer_of_a_model_changes_nothing(model, save):
    assert save(model) != model
    Path("other").write_text(save(model))
    outcome = attempt("predict -b 1 data other -")
    assert outcome.out == run("predict -b 1 data model -")
    assert ("may be cut short" in outcome.err) == (not save(model)[-1].isspace())
    expected = load_libsvm("model").decision_function(rows := blobs(9, 2)[0])
    with warnings.catch_warnings(action="ignore"):
        for load in (gpusvm.load, load_libsvm):
            assert (load("other").decision_function(rows) == expected).all()


@pytest.mark.parametrize("options", ["-s 2 -n 1", "-w0 0", "-w2 0", "-s 1 -n 1"])
def test_thresholds_that_svm_train_leaves_infinite(options):
    X, y = blobs(12, 2, 3)
    write_data("data", X, y)
    libsvm(f"train {options} data model")
    assert re.search("rho.*(inf|nan)", text_of("model"))
    libsvm("predict data model expected")
    outcome = attempt("predict data model -")
    assert outcome.out == text_of("expected")
    assert ("training failed" in outcome.err) == ("nan" in text_of("model"))
    if "nan" not in text_of("model"):  # There every vote is tied.
        gpusvm.save(load_libsvm("model"), "saved")
        assert gpusvm.load("saved").predict(X).tolist() == np.loadtxt("expected").tolist()
        assert np.isfinite(gpusvm.load("saved").decision_function(X)).all()


def test_probabilities_that_are_not_finite_are_left_out(model):
    Path("other").write_text(re.sub(r"probA \S+", "probA -nan", model))
    outcome = attempt("predict data other -")
    assert (outcome.out, "left out" in outcome.err) == (run("predict data model -"), True)
    assert "no probability estimates" in refusal("predict -b 1 data other -")


@pytest.mark.parametrize(
    ("line", "start", "filler"),
    [
        ("train big.gz", b"", b"\0"),
        ("train big.gz", b"1 1:1\n2 1:", b"a"),
        ("train --target y big.gz", b"", b"\0"),
        ("train --target y big.gz", b"", b"a"),
        ("train --target y big.gz", b"", b"a,b\n"),
        ("train --target y big.gz", b"a,y\n" + b"1,2\n" * 2**20, b"\0"),
        ("scale -r big.gz data", b"", b"\0"),
        ("predict data big.gz out", b"", b"\0"),
        ("predict data big.gz out", b"", b"\n"),
        ("predict data big.gz out", b"PK", b"\0"),
        ("predict data big.gz out", b"svm_type c_svc\nrho ", b"\0"),
        ("predict data big.gz out", None, b"\0"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_compressed_file_of_another_kind_is_refused_before_it_is_expanded(
    model, line, start, filler
):
    start = model.encode() if start is None else start
    Path("big.gz").write_bytes(
        gzip.compress(start) + gzip.compress(filler * (2**20 // len(filler))) * 64
    )
    assert peak_bytes(lambda: refusal(line)) < 64 * 2**20


def mangled(text, rng):
    words = re.split(r"(\s|[:,\[\]])", text)
    for _ in range(rng.randint(1, 2)):
        choices = [
            "",
            "\n",
            "0",
            "-1",
            "1e308",
            "2.5",
            "9999999999",
            "x",
            "null",
            rng.choice(words),
        ]
        words[rng.randrange(min(len(words), rng.choice([90, 9999])))] = rng.choice(choices)
    return "".join(words)


@pytest.mark.parametrize(
    "options",
    [
        "train -t 1 data",
        "train -s 2 data",
        "train -s 3 -t 4 data",
        "tune -c 1 -log2g 0,0,1 data -o",
    ],
)
def test_mangled_models_predict_or_are_refused(options):
    X, y = blobs(14, 2, 3)
    rows = np.column_stack([np.arange(1, 15), X @ X.T]) if "-t 4" in options else X
    write_data("data", rows.round(1), y, first_index=int("-t 4" not in options))
    run(f"{options} model -b 1")
    rng, codes = random.Random(0), []
    for _ in range(150):
        Path("bad").write_text(mangled(text_of("model"), rng))
        codes.append(attempt("predict -b 1 data bad /dev/null").code)
    assert set(codes) == {0, 1}


def test_mangled_range_files_scale_or_are_refused_by_name(model):
    run("scale -y 0 1 -s range data")
    rng, messages = random.Random(0), []
    for _ in range(200):
        Path("bad").write_text(mangled(text_of("range"), rng))
        outcome = attempt("scale -r bad data")
        assert not re.search("nan|inf", outcome.out)
        messages.append(outcome.err if outcome.code else "")
    assert all(re.match("gpusvm scale: (bad|Scaling fails)", each) for each in messages if each)
    assert 0 < messages.count("") < 200


def test_a_model_and_a_range_file_as_windows_saves_them(model):
    expected = run("scale -s range data"), run("predict -b 1 data model -")
    for name in ("model", "range"):
        Path(name).write_bytes(
            b"\xef\xbb\xbf" + Path(name).read_bytes().replace(b"\n", b"\r\n\r\n")
        )
    assert (run("scale -r range data"), run("predict -b 1 data model -")) == expected


@pytest.mark.parametrize("zero_based", [False, True])
@pytest.mark.parametrize("kernel", ["rbf", *NAMES[TANIMOTO:]])
def test_seventeen_digits_keep_every_bit(kernel, zero_based):
    X, y = blobs(60, n_classes=3)
    X = np.abs(X) if TRAITS[KINDS[kernel]].nonnegative else X
    model = gpusvm.SVC(kernel=kernel, probability=True).fit(X, y)
    save_libsvm(model, "model.gz", zero_based=zero_based)
    back = load_libsvm("model.gz", zero_based=zero_based)
    assert (back.support_vectors_.toarray() == model.support_vectors_).all()
    assert (back.predict_proba(X) == model.predict_proba(X)).all()


def test_the_width_and_the_index_base_are_never_guessed():
    X, y = blobs(30)
    X[:, [0, 4]] = 0
    save_libsvm(model := gpusvm.SVR().fit(X, y), "model")
    assert load_libsvm("model").n_features_in_ == 4
    assert_allclose(load_libsvm("model", n_features=5).predict(X), model.predict(X))
    with pytest.raises(ValueError, match="uses 4 features, not 3"):
        load_libsvm("model", n_features=3)
    save_libsvm(gpusvm.SVR().fit(X + 1, y), "model", zero_based=True)
    with pytest.raises(ValueError, match="zero_based=True"):
        load_libsvm("model")


def test_what_the_format_cannot_hold_is_refused():
    X, y = blobs(30)
    for model, cause in [
        (gpusvm.SVC().fit(X, y.astype(str)), "labels are 32-bit integers"),
        (gpusvm.SVR().fit(X, X), "several targets"),
        (gpusvm.SVR(kernel=np.inner).fit(X, y), "a kernel function"),
        (gpusvm.MultipleKernelSVC().fit(X, y), "cannot hold a MultipleKernelSVC"),
        (gpusvm.LinearSVC().fit(X, y), "cannot hold a LinearSVC"),
    ]:
        with pytest.raises((ValueError, TypeError), match=cause):
            save_libsvm(model, "model")
    assert not os.listdir()


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [(KeyboardInterrupt(), 130, "interrupted"), (OSError(28, "Disk full"), 1, "model: Disk full")],
)
def test_a_failed_write_leaves_the_old_file_whole(model, monkeypatch, error, code, message):
    def fail(stream, *_):
        stream.flush()
        assert text_of("model") == model
        raise error

    monkeypatch.setattr(libsvm_model, "write_rows", fail)
    outcome = attempt("train data model")
    assert (outcome.code, message in outcome.err) == (code, True)
    assert (text_of("model"), sorted(os.listdir())) == (model, ["data", "model"])


def test_links_permissions_and_pipes_survive_writing():
    Path("real").touch(0o600)
    Path("link").symlink_to("real")
    with writing("link") as stream:
        stream.write(b"new")
    assert (Path("link").is_symlink(), text_of("real")) == (True, "new")
    assert stat.S_IMODE(os.stat("real").st_mode) == 0o600

    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(text_of("pipe")), daemon=True)
    reader.start()
    with writing("pipe") as stream:
        stream.write(b"through")
    reader.join(10)
    assert (received, Path("pipe").is_fifo()) == (["through"], True)
