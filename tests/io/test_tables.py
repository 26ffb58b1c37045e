"""CSV, TSV and Parquet files on the command line."""

import csv
import gzip
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpusvm import load
from tests.command_line import attempt, libsvm, refusal, run, text_of, write_data
from tests.support import blobs

pytestmark = pytest.mark.host_only

CLEAN = "a,kind,b\n0.5,cat,1\n1.5,dog,2\n0.25,cat,0\n2.5,dog,3\n"


def pets(labels=("cat", "große Dogge", "NA")):
    X, y = blobs(60, 3, len(labels), separation=30)
    return pd.DataFrame(X / 10, columns=["a", "b b", "ç"]).assign(kind=np.array(labels)[y])


def save(frame, name):
    if name.endswith(".parquet"):
        frame.set_axis(frame.index.to_numpy() ** 2).astype({"kind": "category"}).to_parquet(name)
    else:
        frame.to_csv(name, sep="\t" if ".tsv" in name else ",", index=False)


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.parquet"])
def test_text_labels_come_back_and_columns_match_by_name(name):
    frame = pets()
    save(frame, name)
    run(f"train --target kind {name} model")
    save(frame[frame.columns[::-1]].assign(note="not a feature"), name)
    assert run(f"predict {name} model out") == "Accuracy = 100% (60/60) (classification)\n"
    assert text_of("out").splitlines() == frame.kind.tolist()
    assert load("model").predict(frame.drop(columns="kind")).tolist() == frame.kind.tolist()

    frame.drop(columns="kind").to_csv("new.csv")
    assert run("predict new.csv model again") == ""
    assert text_of("again") == text_of("out")
    frame.assign(kind=None).to_csv("new.csv")
    assert run("predict new.csv model -") == text_of("out")
    save(frame.drop(columns="b b"), name)
    assert "there is no column 'b b'" in refusal(f"predict {name} model out")


@pytest.mark.parametrize("svm_type", [0, 3])
def test_a_table_gives_the_model_of_the_same_numbers_in_libsvm_text(svm_type):
    frame = pets((3, -1, 10))
    save(frame, "t.csv")
    write_data("t.txt", frame.to_numpy()[:, :3], frame.kind)
    run(f"train -s {svm_type} --target kind t.csv named")
    run(f"train -s {svm_type} t.txt plain")
    assert text_of("named").split("\n", 1)[1] == text_of("plain")
    expected = attempt("predict t.txt plain -")
    assert attempt("predict --target kind t.csv plain -") == expected
    assert attempt("predict t.txt named -") == attempt("predict t.csv named -") == expected
    assert "with no names to match" in refusal("predict t.csv plain -")


def test_scale_matches_columns_by_name():
    frame = pets((1, 2))
    save(frame, "t.csv")
    save(frame[frame.columns[::-1]], "turned.csv")
    write_data("t.txt", frame.to_numpy()[:, :3], frame.kind)
    expected = run("scale --target kind -s range t.csv")
    assert run("scale --target kind -r range turned.csv") == expected
    assert libsvm("scale -r range t.txt") == expected


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), ""),
        (CLEAN.replace("\n", "\r"), ""),
        (CLEAN.rstrip(), ""),
        (CLEAN.replace("kind", "KIND"), ""),
        ("\n" + CLEAN.replace("\n", "\n\n,,\n  \n"), ""),
        (CLEAN.replace("\n", ",,\n"), ""),
        (CLEAN.replace(",", " , "), ""),
        ('"' + CLEAN.rstrip().replace(",", '","').replace("\n", '"\n"') + '"', ""),
        (CLEAN.replace(",", ";").replace(".", ","), "--separator ';' --decimal ,"),
        (CLEAN.replace(",", "\t"), "--separator tab"),
        ("Pets, 2020\n\n" + CLEAN, "--skip-lines 1"),
        *((CLEAN.replace(",", each), "") for each in ";\t|"),
        (CLEAN.replace(",", ";").replace(".", ","), ""),
        (re.sub(r"(\d)\n", r"\1,0\n", CLEAN.replace(",", ";").replace(".", ",")), ""),
        (re.sub(r"(\d)\.(\d+)", r'"\1,\2"', CLEAN), ""),
        ("sep=;\n" + CLEAN.replace(",", ";"), ""),
        (CLEAN.replace(",", ",\t"), ""),
        pytest.param(
            re.sub(r"(\d)\n", rf"\1,{'a;b|' * 40000}\n", CLEAN.replace("b\n", "b,note\n")),
            "--ignore note",
            id="documents",
        ),
        ("Pets\n" + CLEAN, ""),
        ("Pets,,\n,,\n" + CLEAN, ""),
        ("Pets, by weight\r\n\r\nSource; a vet\r\n" + CLEAN, ""),
        ("Pets, by weight, height\n" + CLEAN, ""),
        ('"Pets\nof 2020"\nTarget,kind\n' + CLEAN, ""),
        ("Pets, a, b, c, d\n" + CLEAN.replace(",", "\t"), ""),
        (CLEAN.replace("b\n", "b,\n"), ""),
        (CLEAN.replace("\n", ",\n").replace("b,", "b"), ""),
        (CLEAN.replace("0.25", "a,kind,b\n0.25"), ""),
        (
            "".join(f"{k or ''},{line}" for k, line in enumerate(CLEAN.splitlines(True))),
            "--ignore ''",
        ),
    ],
)
def test_the_manner_of_saving_changes_nothing(text, options):
    expected = run("train -q --target kind - -", stdin=CLEAN.encode())
    Path("t.csv").write_bytes(text.encode())
    assert run(f"train -q --target kind {options} t.csv -") == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("\n1.5", "\n\n,,\nbig"), "line 5: 'big' in column 'a' is not a finite"),
        (CLEAN.replace("1.5", ""), "line 3: the cell in column 'a' is empty"),
        (CLEAN.replace("1.5", "NaN"), "line 3: 'nan' in column 'a' is not a finite"),
        (CLEAN.replace("dog,3", " ,3"), "line 5: the cell in column 'kind' is empty"),
        (CLEAN.replace("dog,2", "dog"), "line 3: 2 cell(s), but the header on line 1 has 3"),
        (CLEAN.replace("1.5", '"1,5"'), "pass --decimal ','"),
        ("a;kind\n1,234;cat\n2,500;dog\n", "pass --decimal ','"),
        (CLEAN.replace("1.5", '"1,234.5"'), "Thousands must not be grouped"),
        ("Pets\n\n" + CLEAN.replace("1.5", "big"), "line 5: 'big'"),
        (CLEAN.replace("cat,1", "cat"), "line 2: 2 cell(s)"),
        ("kind,b\n" + CLEAN.split("\n", 1)[1], "line 2: 3 cell(s), but the header on line 1 has 2"),
        (CLEAN.replace("kind", "sort"), "no column 'kind'. The header has: 'a', 'sort', 'b'"),
        (CLEAN.replace("b\n", "a\n"), "2 columns are named 'a'"),
        (CLEAN.replace("a,", ",", 1), "a column has no name"),
        ("kind,a\ncat,2020-01-02\n", "Train with --ignore"),
        ("kind,a\n0.5,1\n1,2\n", "line 2: the label 0.5 is not a whole number"),
        ('a,kind\n1,cat\n2,"dog\n3,cat\n', "line 3: a quote is left open"),
        ("kind,a\ncat,2020_01\n", "'2020_01' in column 'a' is not a finite"),
        ("a,kind,b", "holds no data"),
        ("", "holds no data"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0), "not UTF-8"),
    ],
)
def test_an_error_names_the_cause(text, cause):
    Path("t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    message = refusal("train --target kind t.csv")
    assert message.startswith("gpusvm train: t.csv")
    assert cause in message


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("6.5,148,1\n1.5,85,0\n8.5,183,1\n", "--target 1"),
        ("6.5;148;cat\n1.5;85;dog\n8.5;183;cat\n", "--target cat"),
        ("6.5;148;cat\n1.5;85;dog\n8.5;183;cat\n3;90;dog\n", "--target dog"),
        ("6.5,148,cow\n1.5,85,dog\n8.5,183,cat\n", "--target cow"),
        ("6.5,148,2.5\n1.5,85,0\n8.5,183,7\n", "-s 3 --target 2.5"),
        ("99,148,9\n1.5,85,0\n8.5,183,7\n", "-s 3 --target 9"),
        ("x7,6.5,148\nx8,1.5,85\nx9,8.5,183\n", "-s 2 --ignore x7"),
        ("6.5,True,1\n1.5,False,0\n8.5,True,1\n", "--target 1"),
        ("1,2,3\n0,1,2\n2,3,3\n", "--target 3"),
        ("1,5,1\n0,1,0\n2,7,1\n", "--target 1"),
    ],
)
def test_a_first_row_of_data_is_never_lost_in_silence(text, options):
    Path("t.csv").write_text(text)
    assert "pass --no-header" in attempt(f"train {options} t.csv").err


def test_a_table_with_no_header_is_read_whole_when_told():
    Path("bare.csv").write_text(CLEAN.split("\n", 1)[1])
    expected = run("train -q --target kind - -", stdin=CLEAN.encode()).split("\n")[1:]
    run("train --no-header --target 2 bare.csv model")
    assert text_of("model").split("\n")[1:] == expected
    assert "(4/4)" in run("predict --no-header bare.csv model out")
    assert "pass --no-header" in refusal("predict bare.csv model out")


@pytest.mark.parametrize("header", ["0,1,2", "0,1,kind", "400.5,401,kind", "2019,2020,2021"])
def test_a_header_may_hold_numbers(header):
    Path("t.csv").write_text(header + "\n0.5,1,1\n1.5,2,0\n0.25,0,1\n")
    assert attempt(f"train -q --target {header.split(',')[-1]} t.csv") == (0, "", "")


def test_errors_in_parquet_give_the_row():
    save(pets().assign(a=[1.0, None] * 30), "t.parquet")
    assert "row 2: the cell in column 'a' is empty" in refusal("train --target kind t.parquet")
    Path("t.parquet").write_text(CLEAN)
    assert "cannot be read as Parquet" in refusal("train --target kind t.parquet")


def test_only_novelty_detection_needs_no_target():
    save(pets().drop(columns="kind"), "t.csv")
    assert "with --target" in refusal("train t.csv")
    run("train -s 2 t.csv")
    assert set(run("predict t.csv t.csv.model -").split()) == {"1", "-1"}
    Path("bare.csv").write_text(text_of("t.csv").split("\n", 1)[1])
    assert "it must name the columns" in refusal("train -s 2 bare.csv")


def test_codes_stay_text_and_can_be_weighted():
    save(frame := pets(("007", "7", "08")), "t.csv")
    run("train --target kind t.csv model")
    assert run("predict t.csv model -").split() == frame.kind.tolist()
    run("train --target kind --weight 007 0 t.csv model")
    assert set(run("predict t.csv model -").split()) == {"7", "08"}


def test_labels_that_look_alike():
    Path("t.csv").write_text("kind,a\né,1\ne\u0301,1\ncat,5\nCat.,9\n", "utf-8")
    assert "'Cat.' and 'cat' count as two classes" in attempt("train --target kind t.csv m").err
    assert load("m").classes_.tolist() == ["Cat.", "cat", "é"]
    Path("t.csv").write_text("KIND,A\ncow,1\ne\u0301,1\n", "utf-8")
    assert attempt("predict t.csv m out")[1:] == (
        "Accuracy = 50% (1/2) (classification)\n",
        "WARNING: the model has no class 'cow'.\n",
    )


def test_targets_with_decimal_commas():
    Path("t.csv").write_text("y;a\n1,5;0\n2,5;1\n")
    run("train -s 3 -p 9 --target y --separator ';' --decimal , t.csv m")
    assert "rho -2\n" in text_of("m")
    Path("t.csv").write_text("y;a\n1.500;0\n2,5;1\n")
    assert "'1.500' is not a number" in refusal(
        "train -s 3 --target y --separator ';' --decimal , t.csv"
    )


def test_labels_stay_text_in_what_is_written():
    save(frame := pets(("=1+1", 'a, "b"\nc', "@home")).rename(columns={"kind": "+x"}), "t.csv")
    run("train -b 1 --target +x t.csv model")
    run("predict -b 1 t.csv model out.csv")
    with open("out.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'+x", "P(=1+1)", "P(@home)", 'P(a, "b"\nc)']
    assert [row[0] for row in rows] == ["'" * (each[0] != "a") + each for each in frame["+x"]]
    lines = run("predict -b 1 t.csv model -").splitlines()
    assert (lines[0], len(lines)) == (r'labels =1+1 @home "a, \"b\"\nc"', 61)


@pytest.mark.parametrize("package", ["pyarrow", "duckdb"])
def test_without_a_package_the_extra_is_named(monkeypatch, package):
    Path("t.csv").write_text(CLEAN.replace(",", ";"))
    monkeypatch.delitem(sys.modules, "gpusvm.io.table", raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    assert f"need {package}: install gpusvm with its [tables]" in refusal(
        "train --target kind t.csv"
    )
