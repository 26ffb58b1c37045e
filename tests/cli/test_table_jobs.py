"""Tables as people have them, with text, gaps and IDs, through tune and predict."""

import csv
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpusvm
from tests.command_line import attempt, libsvm, refusal, run, text_of, write_data
from tests.support import ROOT, blobs

pytestmark = pytest.mark.host_only

POINT = "-log2c 1,1,1 -log2g -1,-1,1 -e 1e-7"


@pytest.fixture
def people():
    X, y = blobs(60, 2, separation=2)
    frame = pd.DataFrame({"age": (40 + 10 * X[:, 0]).round(1), "size": X[:, 1].round(2)})
    frame.loc[::9, "age"] = np.nan
    frame["town"] = np.array(["Rome", "Åre", None, "Rome", "Åre"])[np.arange(60) % 4 + y]
    frame["doors"] = np.array(["2", "4", "5more"])[np.arange(60) % 3]
    return frame.assign(buys=np.array(["no", "yes"])[y])


@pytest.mark.parametrize(("name", "gap"), [("t.csv", ""), ("t.csv", "NA"), ("t.parquet", "")])
def test_tune_codes_text_and_fills_gaps_as_one_would_by_hand(people, name, gap):
    people.to_csv("t.csv", index=False, na_rep=gap)
    people.to_parquet("t.parquet")
    report = run(f"tune {POINT} --target buys -o model {name}")
    assert f"Filling 7 empty cell(s) of 'age' with its median, {people.age.median():g}\n" in report
    assert f"'town' as 3 categories, one of them for {people.town.isna().sum()} empty" in report
    assert "Coding 'doors' as 3 categories\n" in report

    features = people.drop(columns="buys")
    by_hand = pd.get_dummies(features.fillna({"age": people.age.median(), "town": ""}), dtype=float)
    by_hand.assign(buys=people.buys).to_csv("coded.csv", index=False)
    run(f"tune {POINT} --target buys -o plain coded.csv")
    expected = gpusvm.load("plain").decision_function(by_hand)
    run(f"predict --decision-values {name} model out.csv")
    assert_allclose(pd.read_csv("out.csv")["decision(yes vs no)"], expected, atol=1e-5)
    model = pickle.loads(pickle.dumps(gpusvm.load("model")))
    for rows in (people[people.columns[::-1]], features.to_numpy()):
        assert_allclose(model.decision_function(rows), expected, atol=1e-5)


def test_new_rows_get_the_coding_of_training(people):
    people.to_csv("t.csv", index=False)
    run(f"tune {POINT} --target buys -o model t.csv")
    middle = people["size"].median()
    Path("a.csv").write_text(f"age,size,town,doors\n30,{middle},Rome,2\n30,1,,4\n")
    Path("b.csv").write_text("doors,town,size,age\n2.0, ROME,,30\n4,n/a,1,30\n")
    first, second = (attempt(f"predict --decision-values {name}.csv model -") for name in "ab")
    assert (first.out, first.err) == (second.out, "")
    assert "1 empty cell(s) of 'size' count as" in second.err
    Path("c.csv").write_text("age,size,town,doors\n30,1,Oslo,2\n")
    assert "such as 'Oslo', are in no category" in attempt("predict c.csv model -").err
    Path("c.csv").write_text("age,size,town,doors\nold,1,Rome,2\n")
    assert "line 2: 'old' in column 'age'" in refusal("predict c.csv model -")
    Path("c.txt").write_text("1 1:1\n")
    assert "needs a table" in refusal("predict c.txt model -")


def test_a_slip_among_numbers_is_named_and_names_are_left_out(people):
    people.assign(name=[f"p{k}" for k in range(60)]).to_csv("t.csv", index=False)
    assert "'name' is left out" in attempt(f"tune {POINT} --target buys -o a t.csv").err
    run(f"tune {POINT} --target buys --ignore name -o b t.csv")
    assert text_of("a") == text_of("b")
    for slip in ("4O", "1,234"):
        people.assign(age=[slip, *people.age[1:]]).to_csv("t.csv", index=False)
        assert f"line 2: '{slip}' in column 'age'" in refusal("tune --target buys t.csv")


def test_a_saved_sample_with_coding_predicts_as_it_did():
    Path("model").write_bytes((ROOT / "tests" / "saved" / "tuned-2.model").read_bytes())
    Path("new.csv").write_text("town,age\nRome,\nOslo,50\n")
    output = pd.read_csv(Path("new.csv"))
    run("predict --decision-values new.csv model out.csv")
    expected = [-0.999877, 1.070633]
    assert_allclose(pd.read_csv("out.csv").iloc[:, 1], expected, atol=1e-6)
    assert_allclose(gpusvm.load("model").decision_function(output), expected, atol=1e-6)


@pytest.mark.parametrize(("output", "separator"), [("out", ","), ("out.tsv", "\t")])
def test_kept_columns_come_back_as_they_were(people, output, separator):
    ids = ["007", "1e5", "a,b", "=1+1", "", "é x"] * 10
    people.assign(id=ids, row=range(60)).to_csv("t.csv", index=False)
    run(f"tune {POINT} -b 1 --target buys --keep id --keep row -o model t.csv t.csv")
    run(f"predict -b 1 --keep id --keep row t.csv model {output}")
    with open(output, newline="") as file:
        header, *rows = csv.reader(file, delimiter=separator)
    assert header == ["id", "row", "buys", "P(no)", "P(yes)"]
    assert [row[:2] for row in rows] == [[i.replace("=", "'="), str(k)] for k, i in enumerate(ids)]
    assert [row[2] for row in rows] == run("predict -b 1 t.csv model -").split()[3::3]
    assert text_of("t.csv.predict") == run("predict -b 1 --keep id --keep row t.csv model -")
    assert "no column 'key'" in refusal("predict --keep key t.csv model -")


@pytest.mark.parametrize(("options", "n_classes"), [("", 2), ("", 3), ("-s 2", 2), ("-s 3", 2)])
def test_decision_values_are_those_of_libsvm(options, n_classes, svmutil):
    X, y = blobs(40, 3, n_classes)
    write_data("data", X, y)
    libsvm(f"train {options} data model")
    model = svmutil.svm_load_model("model")
    labels, _, values = svmutil.svm_predict(y, X, model, "-q")
    run("predict --decision-values data model out")
    output, order = pd.read_csv("out"), model.get_labels()
    turned = not options and order == [0, 1]
    assert_allclose(output, np.column_stack([labels, np.negative(values) if turned else values]))
    first = "decision" if options else "decision({} vs {})".format(*order[:: -1 if turned else 1])
    assert [*output.columns[:2]] == ["prediction", first]


@pytest.mark.parametrize("command", ["train", f"tune {POINT} --no-scale -o model"])
def test_balanced_classes_are_weighted_by_their_rarity(command):
    X, y = blobs(60)
    write_data("data", X, y := (y * (np.arange(60) % 3 == 0)))
    weights = " ".join(f"-w{k} {30 / np.sum(y == k):.17g}" for k in (0, 1))
    model = "data model" if command == "train" else "data"
    run(f"{command} --class-weight balanced {model}")
    balanced = text_of("model")
    run(f"{command} {weights} {model}")
    assert text_of("model") == balanced
    assert re.search("ignored", attempt(f"{command} -s 3 --class-weight balanced {model}").err)
