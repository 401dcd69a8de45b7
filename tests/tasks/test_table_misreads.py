"""A table is read rightly, or refused with a cure."""

import dataclasses
import shutil
import zipfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from support.tables import BRIEF, CASES, features_in, read, written

import spikewright as sw
from spikewright.model.calibration import Calibration
from spikewright.model.schema import Column
from spikewright.sklearn import SpikingClassifier
from spikewright.tasks.tables import sheet


def case(name, target="state"):
    return read(CASES / name, target).schema


def trained(cells, name="x", separator=";", **options):
    lines = [f"{cell}{separator}{'ab'[n % 2]}" for n, cell in enumerate(cells)]
    return read(written("\n".join([f"{name}{separator}kind", *lines])), **options).schema


def series(form):
    return [form.format(n) for n in (7, 3, 12, 9, 4, 15, 6, 11)]


def new(schema, *cells):
    return features_in(written("\n".join(["x", *cells]), "new.csv"), schema, None).ravel().tolist()


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save("new.xlsx")
    return book


@pytest.mark.parametrize(
    ("table", "file", "labels"),
    [
        ("decimal-comma.csv", "decimal-comma-new.csv", ["worn", "worn"]),
        ("units.csv", "units-one-row.csv", ["worn"]),
        ("loads.csv", "hidden-sheet-new.xlsx", ["worn", "worn"]),
    ],
)
def test_a_saved_agent_reads_new_rows_rightly(table, file, labels):
    run = sw.train(CASES / table, BRIEF, target="state")
    assert sw.predict(run.path, CASES / file).labels.tolist() == labels


@pytest.mark.parametrize(
    ("table", "file", "message"),
    [
        ("units.csv", "units-new.csv", "column 'load'.*'g' where training had 'kg'"),
        ("loads.csv", "formulas-new.xlsx", "cell C2.*formula with no saved value.*save it"),
        ("loads.csv", "broken-cells-new.xlsx", "cell C2.*#REF!; mend"),
    ],
)
def test_new_rows_that_cannot_be_read_are_refused(table, file, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        features_in(CASES / file, case(table), None)


@pytest.mark.parametrize(
    ("form", "cell", "value"),
    [
        ("{},5", "1.200", 1200),
        ("{}.5", "1,200", 1200),
        ("{},5", "1,200", 1.2),
        ("{},5", "1.25", 1.25),
        ("{} kg", "2 KG", 2),
        ("{} kg", "2", 2),
        ("{} €", "EUR 2", 2),
        ("{}%", "2 %", 0.02),
    ],
)
def test_an_agent_remembers_how_numbers_were_written(form, cell, value):
    assert new(trained(series(form)), cell) == [value]


def test_true_numbers_have_no_marks_or_signs():
    workbook(["x"], [1.234], ["n/a"])
    assert features_in("new.xlsx", trained(series("{},5")), None)[0] == 1.234
    assert features_in({"x": [0.26]}, trained(series("{}%")), None) == 0.26
    assert features_in(written("x,y\n2.400,1\n", "n.csv"), trained(series("{},5")), None) == 2.4


@pytest.mark.parametrize(
    ("form", "cell"),
    [("{} mW", "2 MW"), ("${}", "€2"), ("{}%", "26"), ("{}", "26%"), ("{}", "9 g"), ("{} s", "2%")],
)
def test_another_unit_is_refused(form, cell):
    with pytest.raises(sw.SpikewrightError, match=r"column 'x'.*where training had"):
        new(trained(series(form)), form.format(5), cell)


@pytest.mark.parametrize(
    ("form", "other"), [("{} mW", "{} MW"), ("{} kg", "{} g"), ("${}", "£{}"), ("{}%", "{}")]
)
def test_two_units_in_training_are_refused(form, other):
    with pytest.raises(sw.SpikewrightError, match="mixes the units"):
        trained([*map(form.format, range(30)), *series(other)])


def test_a_unit_may_stand_in_the_header_or_below_it():
    with pytest.raises(sw.SpikewrightError, match="lacks"):
        features_in({"power (MW)": [1]}, trained(series("{}"), "power (mW)"), None)
    schema = read(written("x,kind\nkg,\n" + "1.5,a\n2.5,b\n" * 5)).schema
    assert new(schema, "[kg]", "3") == new(schema, "3 kg") == [3]
    with pytest.raises(sw.SpikewrightError, match="'g' where training had 'kg'"):
        new(schema, "g", "3")
    assert features_in(written("y,x\n,-\na,3\n", "new.csv"), schema, None).tolist() == [[3]]


def test_a_slip_makes_no_class_and_no_note():
    rows = "x,kind\n" + "1.5,ok\n2.5,worn\n" * 5
    with pytest.raises(sw.SpikewrightError, match=r"row 12 .*'ok\.', beside the label 'ok'"):
        read(written(rows + "1,ok.\n"))
    with pytest.raises(sw.SpikewrightError, match="row 12 has 1 cells"):
        read(written(rows + "1.7"))


@pytest.mark.parametrize("cell", ["#REF!", "#DIV/0!", "#NAME?", "#WERT!", "Err:502", "=B2*2"])
@pytest.mark.parametrize("column", ["x", "colour", "kind"])
def test_an_error_cell_is_refused_in_any_column_that_is_needed(cell, column):
    table = pd.DataFrame(
        {"x": ["1.5", "2.5"] * 6, "colour": ["r", "g", "b"] * 4, "kind": [*"ab"] * 6}
    )
    table.loc[2, column] = cell
    table.to_csv("t.csv", index=False)
    table.to_excel("t.xlsx", index=False, startcol=1)
    for file in "t.csv", "t.xlsx":
        with pytest.raises(sw.SpikewrightError, match=f"row 4 of column '{column}'.*formula"):
            read(file)
        assert column == "kind" or read(file, ignore=column)


@pytest.mark.parametrize(("saved", "value"), [("<v>5</v>", 5), ("<v>0</v>", None), ("", None)])
def test_only_a_calculated_formula_has_a_value(saved, value):
    workbook(["x"], [3], ["=2+3"])
    with zipfile.ZipFile("new.xlsx") as old, zipfile.ZipFile("saved.xlsx", "w") as book:
        for name in old.namelist():
            text = old.read(name).decode()
            book.writestr(name, text.replace("<v></v>", saved).replace("<v />", saved))
    if value:
        assert features_in("saved.xlsx", trained(series("{}")), None).tolist() == [[3], [value]]
    else:
        with pytest.raises(sw.SpikewrightError, match="cell A3"):
            features_in("saved.xlsx", trained(series("{}")), None)


def test_a_merged_cell_holds_for_each_of_its_rows():
    book = workbook(["x", "y"], [3, 1], [None, 2])
    book.active.merge_cells("A2:A3")
    book.save("new.xlsx")
    assert features_in("new.xlsx", trained(series("{}")), None).tolist() == [[3], [3]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (",red\nNA,red", "'x' is empty"),
        ("1,\n2,", "'colour' is empty"),
        ("1,rot\n2,blau", "most values of 'colour'.*row 2"),
    ],
)
def test_a_column_that_says_nothing_is_refused(rows, message):
    schema = read(written("x,colour,kind\n" + "1,red,a\n2,blue,b\n" * 9)).schema
    file = written(f"x,colour\n{rows}", "new.csv")
    with pytest.raises(sw.SpikewrightError, match=f"{message}.*accept_unknown"):
        features_in(file, schema, None)
    with pytest.warns(UserWarning, match="most values") if "most" in message else nullcontext():
        assert len(features_in(file, schema, sw.Table(accept_unknown=True))) == 2


def test_genotypes_are_told_apart():
    run = sw.train(CASES / "genotypes.csv", BRIEF, target="colour")
    assert run.score == 1
    rows = {"genotype": ["aa", "Aa", "AA"], "height": [30] * 3}
    assert sw.predict(run.path, rows).labels.tolist() == ["white", "pink", "red"]
    with pytest.raises(sw.SpikewrightError, match="holds 'aA'"):
        sw.predict(run, {"genotype": ["aA"], "height": [30]})
    assert case("genotypes.csv", "genotype").labels == ("AA", "Aa", "aa")


def test_the_rows_decide_whether_capitals_count():
    def categories(cells, **options):
        return trained(cells, **options).columns[0].categories

    assert categories(["G", "g"] * 20) == ("G", "g")
    assert categories(["red", "red", "Red", "RED", "red", "blue"] * 5) == ("blue", "red")
    assert categories(["M", "F", "F"] * 10 + ["m", "f"]) == ("F", "M")
    unclear = ["G", "G", "g", "g"] * 10
    with pytest.raises(sw.SpikewrightError, match=r"'G', 'g'.*match_case=true.*merge_case=true"):
        categories(unclear)
    assert categories(unclear, merge_case=True) == ("G",)


@pytest.mark.parametrize("name", ["t.data", "t.csv", "blanks.data", "t.xlsx"])
def test_a_file_with_no_header_is_read_whole(name):
    table = pd.read_csv(CASES / "no-header.data", header=None)
    if name == "t.xlsx":
        table.to_excel(name, header=False, index=False)
    else:
        text = (CASES / "no-header.data").read_text()
        written(text.replace(",", "   ") if "blanks" in name else text, name)
    data = read(name, "3")
    assert np.array_equal(data.features, table[[0, 1]])
    assert data.schema == read(name, "-1").schema
    with pytest.raises(sw.SpikewrightError, match="no header"):
        read(name, None)


def test_new_rows_with_no_header_may_lack_the_target():
    written("".join(f"{1 + n % 2},{n % 2 * 9 + n / 50},{n % 3}\n" for n in range(40)), "t.data")
    run = sw.train("t.data", BRIEF, target=1)
    for text in "9.5,1\n", "1,9.5,1\n":
        assert sw.predict(run, written(text, "new.data")).labels.tolist() == ["2"]


def test_a_header_is_told_from_a_row():
    words = "low,red,a\nhigh,blue,b\n" * 9
    assert len(read(written(words), "3").classes) == 18
    assert len(read(written("size,colour,kind\n" + words)).classes) == 18
    for header, target in ("400,410,kind", "kind"), ("0,1,2", "2"), ("2019,2020,2021", "2021"):
        assert len(read(written(f"{header}\n" + "1.5,3,0\n2.5,4,1\n" * 9), target).classes) == 18
    assert len(read(written("a,b,c\n" + words), "3", header=False).classes) == 19


@pytest.mark.filterwarnings("ignore:(left out|kept the rows|only the 64)")
def test_a_column_of_tickets_can_be_kept():
    rng = np.random.default_rng(0)
    tickets = [f"{'PC ' * (n % 4 == 0)}{n * 37}" for n in rng.integers(100, 400, 200).tolist()]
    table = pd.DataFrame({"ticket": tickets, "x": rng.random(200), "kind": [*"ab"] * 100})
    table.to_csv("t.csv", index=False)
    assert read("t.csv").schema.groups == ("ticket",)
    with pytest.warns(UserWarning, match="words in 'ticket' count as empty"):
        kept = read("t.csv", numeric="ticket")
    for data in kept, read("t.csv", categorical="ticket"):
        assert data.schema.names == ["ticket", "x"]
        assert np.array_equal(features_in("t.csv", data.schema, None), data.features)


@pytest.mark.parametrize(
    ("labels", "encoding"),
    [("исправен изношен", "cp1251"), ("dobrý poškozený řídký", "cp1250"), ("正常 故障", "cp932")],
)
def test_another_code_page_is_asked_for(labels, encoding):
    text = "x,kind\n" + "".join(f"{n},{label}\n" for n, label in enumerate(labels.split())) * 9
    with pytest.raises(sw.SpikewrightError, match="--encoding"):
        read(written(text, encoding=encoding))


def test_work_grows_in_line_with_the_columns(monkeypatch):
    calls, tidy = [], sheet.tidy
    monkeypatch.setattr(sheet, "tidy", lambda text: calls.append(0) or tidy(text))

    def work(columns):
        table = pd.DataFrame(np.random.default_rng(0).random((8, columns))).add_prefix("x")
        table.assign(kind=[*"ab"] * 4).to_csv("t.csv", index=False)
        calls.clear()
        features_in("t.csv", read("t.csv").schema, None)
        return len(calls)

    assert work(400) < 5 * work(100)


@pytest.mark.parametrize(("form", "cell"), [("{},5", "4.100"), ("{}.5", "4,100")])
def test_the_reading_within_the_range_of_training_is_taken(form, cell):
    assert new(trained(series(form)), cell) == [4.1]


def test_a_header_of_numbers_is_no_row():
    rows = [f"{n * 0.37:.2f},{n % 5},{n % 2}" for n in range(60)]
    text = "\n".join([",0,1,2", *(f"{n},{row}" for n, row in enumerate(rows))])
    with pytest.warns(UserWarning, match="left out"):
        assert read(written(text), "2").schema.labels == ("0", "1")
    file = written("\n".join(["10,20,3", *rows]))
    with pytest.raises(sw.SpikewrightError, match=r"header=yes.*header=no"):
        read(file, "3")
    assert len(read(file, "3", header=True).classes) == 60


def test_a_failed_lookup_is_no_gap():
    workbook(["x"], [3], ["#N/A"])
    for file in "new.xlsx", written("x\n3\n#N/A", "new.csv"):
        with pytest.raises(sw.SpikewrightError, match="the error #N/A"):
            features_in(file, trained(series("{}")), None)


def test_a_lone_row_has_a_gap_only_where_training_had_some():
    rows, file = "x,y,kind\n" + "1.5,2,a\n2.5,3,b\n" * 20, written("x,y\n,2", "new.csv")
    with pytest.raises(sw.SpikewrightError, match="'x' is empty"):
        features_in(file, read(written(rows)).schema, None)
    assert len(features_in(file, read(written(rows + ",2,a\n" * 5)).schema, None)) == 1


@pytest.mark.parametrize("more", [{}, {"colour": "red"}])
def test_the_estimator_refuses_an_empty_column(more):
    X = pd.DataFrame({"x": np.arange(20.0), "y": 1.0, **more})
    model = SpikingClassifier(generations=1, population=8).fit(X, X["x"] > 9)
    with pytest.raises(sw.SpikewrightError, match="'x' is empty throughout"):
        model.predict(X.assign(x=np.nan))


def test_litres_and_powers_are_units():
    assert new(trained(series("{} mL")), "2 ml") == [2]
    assert new(trained(series("{}.5 m3/h")), "2 m³/h", "3 m3/h") == [2, 3]
    for form, cell in ("{} mL", "2 ML"), ("{} m2", "2 m3"), ("{} m2", "2 m"):
        with pytest.raises(sw.SpikewrightError, match="where training had"):
            new(trained(series(form)), cell)


def test_initials_merge_in_any_case():
    assert trained([*"YYNNyynn"] * 10).columns[0].categories == ("N", "Y")


def test_an_agent_with_no_record_of_its_units_learns_them_from_its_table():
    shutil.copy(CASES / "units.csv", ".")
    agent = sw.train("units.csv", BRIEF, target="state", table=sw.Table(edition=1)).agent
    columns = [Column(name=own.name, fill=own.fill) for own in agent.schema.columns]
    table = agent.schema.model_copy(update={"columns": tuple(columns)})
    seen = agent.design.observations.model_copy(update={"table": table})
    design = agent.design.model_copy(update={"observations": seen})
    old = dataclasses.replace(agent, design=design, seen_rows=None).calibrated(Calibration())
    with pytest.raises(sw.SpikewrightError, match="'g' where training had 'kg'"):
        sw.predict(old, CASES / "units-new.csv")
    assert np.allclose(sw.predict(old, "units.csv").probabilities, agent.predict_proba("units.csv"))
    Path("units.csv").unlink()
    with pytest.warns(UserWarning, match="no record of the unit.*train it again"):
        sw.predict(old, CASES / "units-new.csv")
