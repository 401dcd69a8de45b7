"""Tables as people save and type them."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.tables import features_in, frame, read, written

import spikewright as sw
from spikewright.core.spreadsheet import write_csv
from spikewright.tasks.tables.categories import Categories
from spikewright.tasks.tables.dataset import Dataset, Splits

pytestmark = pytest.mark.filterwarnings("ignore:.*(is read as|taken as one label)")


def column(cells, separator=";", **options):
    lines = [f"{cell}{separator}{'ab'[n % 2]}" for n, cell in enumerate(cells * 2)]
    text = "\n".join([f"x{separator}kind", *lines])
    return read(written(text), **options).features[: len(cells), 0].tolist()


CLEAN = frame().to_csv(index=False)
EUROPEAN = frame().to_csv(index=False, sep=";", decimal=",")
HEADER, BODY = CLEAN.split("\n", 1)
FORMS = {
    "bom": (CLEAN, "utf-8-sig"),
    "code page": (CLEAN, "cp1252"),
    "utf-16 and tabs": (frame().to_csv(index=False, sep="\t"), "utf-16"),
    "crlf": (CLEAN.replace("\n", "\r\n"), "utf-8"),
    "cr": (CLEAN.replace("\n", "\r"), "utf-8"),
    "decimal commas": (EUROPEAN, "utf-8"),
    "quoted decimal commas": (frame().to_csv(index=False, decimal=","), "utf-8"),
    "sep line": (f"sep=;\n{EUROPEAN}", "utf-8"),
    "spaces": (HEADER.replace(",", " , ") + "\n" + BODY, "utf-8"),
    "title": (f"Survey, spring; all kinds\n\nkind\n{CLEAN}", "utf-8"),
    "padded title": (f"Survey,,,\nby,us,,\n,,,\n{CLEAN}", "utf-8"),
    "empty rows": (CLEAN.replace("\n", "\n\n  \n,,,\n", 5) + "\n\n", "utf-8"),
    "empty column": (CLEAN.replace("\n", ",\n"), "utf-8"),
    "trailing separator": (HEADER + "\n" + BODY.replace("\n", ",\n"), "utf-8"),
    "letter case": (CLEAN.replace("café", "CAFÉ", 2).replace(",red", ",Red ", 2), "utf-8"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_rows_of_the_clean_file(form):
    clean, other = read(written(CLEAN)), read(written(FORMS[form][0], "u.csv", FORMS[form][1]))
    assert other.schema == clean.schema
    assert clean.schema.labels == ("café", "None", "thé")
    assert np.array_equal(clean.features[:, :2], frame().iloc[:, :2])
    assert np.array_equal(clean.features[:, 2:], pd.get_dummies(frame()["colour"]))


def test_workbooks_and_parquet_give_them_too():
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"notes": ["see the next sheet"]}).to_excel(book, sheet_name="About")
        frame().to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=1)
        book.sheets["Data"]["A1"] = "Survey"
    frame().astype({"colour": "category"}).set_axis(np.arange(60) ** 2).to_parquet("t.parquet")
    assert read("t.xlsx").schema == read("t.parquet").schema == read(written(CLEAN)).schema
    with pytest.raises(sw.SpikewrightError, match="no column 'kind'"):
        read("t.xlsx", sheet="about")


def test_another_code_page_can_be_named():
    name = written(CLEAN.replace("café", "żółć").replace("thé", "a"), encoding="cp1250")
    assert "żółć" in read(name, encoding="cp1250").schema.labels
    with pytest.raises(sw.SpikewrightError, match="--encoding"):
        read(name, encoding="utf-8")


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234,5", "987", "1.000"], [1234.5, 987, 1000]),
        (["1,234.5", "987", "1,000"], [1234.5, 987, 1000]),
        (["1.234", "0.5", "2.750"], [1.234, 0.5, 2.75]),
        (["1,234", "2,750"], [1.234, 2.75]),
        (["1.5", "2,5", "3.125"], [1.5, 2.5, 3.125]),
        (["$1 200", "(3)", "\u22122e1", "12%", "+.5"], [1200, -3, -20, 0.12, 0.5]),
        (["70 kg", "8,5kg", "1 KG"], [70, 8.5, 1]),
        (["7", "7", "7", "NA", "?", "", "n/a"], [7] * 7),
    ],
)
def test_numbers_as_people_write_them(cells, values):
    assert column(cells) == values


def test_a_comma_that_could_mean_either_is_asked_about():
    with pytest.raises(sw.SpikewrightError, match=r"row 2 of column 'x' holds '1,234'.*decimal"):
        column(["1,234", "987"], "\t")
    assert column(["1,234", "987"], "\t", decimal=".") == [1234, 987]


@pytest.mark.parametrize(
    ("text", "target", "message"),
    [
        ("", "kind", "is empty"),
        ("\n ,\n", "kind", "is empty"),
        (HEADER, "kind", "no rows"),
        (CLEAN, None, "--target.*'größe', 'weight', 'colour', 'kind'"),
        (CLEAN, "sort", "no column 'sort'.*'größe', 'weight', 'colour', 'kind'"),
        (frame().assign(kind="one").to_csv(index=False), "kind", "two classes"),
        (frame().assign(kind=[f"n{n}" for n in range(60)]).to_csv(), "kind", "identifiers"),
        (f"Title\n\n{CLEAN}\n \ntwelve,1,red,thé", "kind", "row 66 of column 'größe'.*'twelve'"),
        (CLEAN + "1,2,dark, blue,thé", "kind", "row 62 has 5 cells, not 4"),
        (CLEAN.replace("weight", "colour"), "kind", "two columns named 'colour'"),
        (frame().assign(n=np.arange(60) ** 2).to_csv(index=False), "kind", "--ignore n"),
        (CLEAN.replace("\n", "\n4\n", 2), "kind", "row 2 has 1 cells"),
        (CLEAN + '1,2,red,"thé\n1,2,red,thé\n', "kind", 'a " in row 62'),
        (frame().to_csv(sep="\t", index_label=False), "kind", "4 cells and its rows have 5"),
        ("x;kind\n" + "950;a\n1.200;b\n" * 3, "kind", "'1.200', whose mark"),
        (CLEAN.replace("weight", "UV index") + "1,hgih,red,thé", "kind", "row 62 of column 'UV"),
        (frame().assign(n=np.arange(60) // 2).to_csv(index=False), "kind", "--ignore n"),
        (f"Survey, 2024\n{CLEAN}", "sort", "columns are 'größe'"),
    ],
    ids=range(18),
)
def test_a_misreading_is_refused_in_one_line(text, target, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        read(written(text), target)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_a_file_of_another_kind_is_refused(name):
    with pytest.raises(sw.SpikewrightError, match="cannot read"):
        read(written(CLEAN, name))


def test_identifiers_are_left_out_unless_they_are_asked_for():
    rng = np.random.default_rng(1)
    more = {"name": [f"p{n}" for n in range(60)], "patient_id": rng.permutation(999)[:60]}
    name = written(frame().assign(**more, income=rng.permutation(9999)[:60]).to_csv())
    with pytest.warns(UserWarning, match="left out 'Unnamed: 0', 'name', 'patient_id', whose"):
        assert read(name, ignore="Colour").schema.names == ["größe", "weight", "income"]
    with pytest.warns(UserWarning, match="left out"):
        assert "patient_id" in read(name, numeric="patient_id").schema.names


def test_rows_with_no_label_are_left_out_with_a_warning():
    with pytest.warns(UserWarning, match="no 'kind': 1 of them, from row 62"):
        assert len(read(written(CLEAN + "1,2,red,\n")).classes) == 60


def test_a_footer_is_pointed_out():
    with pytest.warns(UserWarning, match="for a note: 'Source"):
        assert len(read(written(CLEAN + "\nSource: us\n")).classes) == 60
    with pytest.warns(UserWarning, match="one or two rows have the label 'Total'"):
        read(written(CLEAN + "1,2,,Total\n"))


def test_long_whole_numbers_keep_their_digits():
    frame().assign(kind=[12345678901, 400638133393] * 30).to_excel("t.xlsx", index=False)
    assert read("t.xlsx").schema.labels == ("12345678901", "400638133393")


def test_fills_come_from_training_rows_alone():
    table, training = frame(), read(written(CLEAN)).splits.train
    table.loc[~table.index.isin(training), "weight"] = 1e9
    table.loc[training[0], "weight"] = None
    data = read(written(table.to_csv(index=False)))
    assert data.features[training[0], 1] == table["weight"][training].median() < 1e4


@pytest.mark.parametrize("seed", range(20))
def test_splits_are_stratified_and_disjoint(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 60, 5)
    classes = rng.permutation(np.repeat(np.arange(5), sizes))
    splits = Splits.of(classes, 0.2, 0.25, seed)
    assert sorted(np.concatenate(splits)) == list(range(len(classes)))
    train, validation, test = (np.bincount(classes[rows], minlength=5) for rows in splits)
    assert train.all()
    assert (abs(test - 0.2 * sizes) < 1).all()
    assert (abs(validation - 0.25 * (sizes - test)) < 1).all()


def test_formulas_stay_text_and_other_labels_stay_as_they_are():
    risky, harmless = (
        ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =A1", "\tx"],
        ["-1", "+", "a=b", "-1.5"],
    )
    write_csv(file := io.StringIO(), ["=x"], [[cell] for cell in risky + harmless])
    cells = [cell for (cell,) in csv.reader(io.StringIO(file.getvalue()))]
    assert cells == ["'=x", *(f"'{cell}" for cell in risky), *harmless]


@pytest.mark.parametrize(
    "days",
    [
        ["23/11/2024", "", "02/04/2024"],
        ["11/23/24", "", "4/2/24"],
        ["23 Nov 2024", "", "2 Apr 2024"],
        ["2024-11-23 00:00:00.000000", "", "2024-04-02 00:00:00.000000"],
        ["45619", "", "45384"],
    ],
)
def test_a_day_is_the_same_category_in_any_spelling(days):
    known = ("", "2024-02-04", "2024-04-02", "2024-11-23")
    assert Categories(pa.array(days), False).among(known).tolist() == [3, 0, 2]


def test_a_day_that_may_be_another_is_refused_unless_training_shows_the_order():
    day = Categories(pa.array(["02/04/2024"]), False)
    assert day.among(("04/02/2024", "02/04/2024", "23/11/2024")).tolist() == [1]
    with pytest.raises(sw.SpikewrightError, match="day or the month first"):
        day.among(("2024-02-04", "2024-04-02"))


def test_dates_count_as_days_in_any_spelling():
    days = pd.Timestamp("2023-01-01") + pd.to_timedelta(
        np.random.default_rng(0).permutation(60) * 3, "D"
    )
    table = pd.DataFrame({"signed up": days, "kind": ["a", "b"] * 30})
    table.to_excel("train.xlsx", index=False)
    table.to_csv("new.csv", index=False, date_format="%d.%m.%Y")
    data = Dataset.read("train.xlsx", "kind", sw.Table(), 0)
    assert data.features.min() == 44927  # As a spreadsheet counts 1 January 2023.
    assert np.array_equal(features_in("new.csv", data.schema, None), data.features)


def test_totals_and_notes_are_no_rows_and_flags_have_many_spellings():
    Path("train.csv").write_text("id,x,on,kind\n" + "a,1.5,TRUE,p\nb,2.5,FALSE,q\n" * 5)
    schema = Dataset.read("train.csv", "kind", sw.Table(ignore="id"), 0).schema
    Path("new.csv").write_text("id,x,on\nc,3,1\nd,4,No\ne,,\nTotal,7,\n,,\nSource: a survey,,\n")
    with pytest.warns(UserWarning, match="for a note"):
        features = features_in("new.csv", schema, None)
    assert features[:, 1:].tolist() == [[0, 1], [1, 0], [0, 0]]


def test_a_category_named_total_is_kept():
    Path("train.csv").write_text("damage,x,kind\n" + "Partial,1.5,p\nTotal,2.5,q\n" * 5)
    schema = Dataset.read("train.csv", "kind", sw.Table(), 0).schema
    Path("new.csv").write_text("damage,x\nPartial,3\nTotal,3\n")
    assert len(features_in("new.csv", schema, None)) == 2
