import gzip

import pytest

CLEAN = "town,area,price\nZürich,120.5,400\nBern,98,330\nBasel,240,369\nBern,141,232\n"
BODY = CLEAN.split("\n", 1)[1]
ROWS = [
    {"town": "Zürich", "area": 120.5, "price": 400},
    {"town": "Bern", "area": 98, "price": 330},
    {"town": "Basel", "area": 240, "price": 369},
    {"town": "Bern", "area": 141, "price": 232},
]


def quote_all(text, between=","):
    lines = (between.join(f'"{cell}"' for cell in line.split(",")) for line in text.splitlines())
    return "\n".join(lines)


TWINS = {
    "semicolons": (CLEAN.replace(",", ";"), None),
    "tabs": (CLEAN.replace(",", "\t"), None),
    "bars": (CLEAN.replace(",", "|"), None),
    "runs of spaces": (CLEAN.replace(",", "   "), None),
    "decimal commas": (CLEAN.replace(",", ";").replace(".", ","), "decimal_comma"),
    "crlf": (CLEAN.replace("\n", "\r\n"), None),
    "cr": (CLEAN.replace("\n", "\r"), None),
    "mixed line ends": (CLEAN.replace("\n", "\r\n", 2), None),
    "no last line end": (CLEAN.rstrip(), None),
    "dos end mark": (CLEAN + "\x1a", None),
    "bom": ("\ufeff" + quote_all(CLEAN), None),
    "utf-16": (CLEAN.replace(",", "\t").encode("utf-16"), None),
    "utf-16 big-endian": (("\ufeff" + CLEAN).encode("utf-16-be"), None),
    "windows-1252": (CLEAN.encode("cp1252"), "encoding"),
    "decomposed accents": (CLEAN.replace("ü", "u\u0308"), None),
    "gzip": (gzip.compress(CLEAN.encode()), None),
    "gzip in two members": (
        b"".join(gzip.compress(x.encode()) for x in (CLEAN[:30], CLEAN[30:])),
        None,
    ),
    "sep line": ("sep=;\n" + CLEAN.replace(",", ";"), None),
    "title": ("House sales\n\n" + CLEAN, "title_rows"),
    "padded title": ("House sales,,\n,,\n" + CLEAN, "title_rows"),
    "title with commas": ("Sales, by town, 2024\n\n" + CLEAN, "title_rows"),
    "title above semicolons": ("Sales, by town\n" + CLEAN.replace(",", ";"), "title_rows"),
    "comments": ("# made by us, today, here\n# v2\n" + CLEAN, "title_rows"),
    "export details": ("Exported,2024-01-31\nRows,4\n" + CLEAN, "title_rows"),
    "group names": ("Place,Figures,\n" + CLEAN, "title_rows"),
    "units": ("town,area,price\n,m2,kCHF\n" + BODY, "units_row"),
    "units of dashes": ("town,area,price\n-,-,-\n" + BODY, "units_row"),
    "units among dashes": ("town,area,price\n-,m2,-\n" + BODY, "units_row"),
    "title with a year": ("Sales, by town, 2024\n" + CLEAN, "title_rows"),
    "title wider than the table": ("Sales, by town, by size, in all\n\n" + CLEAN, "title_rows"),
    "row count": (CLEAN + "\n(4 rows affected)\n", "footnotes"),
    "unpadded footnote": (CLEAN + "\nSource: the town hall\n", "footnotes"),
    "blank lines": ("\n\n" + CLEAN.replace("\n", "\n\n"), None),
    "line of spaces": (CLEAN.replace("400\n", "400\n   \n"), None),
    "bare separators": (CLEAN.replace("400\n", "400\n,,\n") + ",,\n,\n", None),
    "empty last columns": (CLEAN.replace("\n", ",,\n"), None),
    "separator after rows only": ("town,area,price\n" + BODY.replace("\n", ",\n"), None),
    "separator after header only": ("town,area,price,\n" + BODY, None),
    "empty first column": ("," + CLEAN.rstrip().replace("\n", "\n,"), None),
    "spaces round cells": (CLEAN.replace(",", " , "), None),
    "quoted": (quote_all(CLEAN), None),
    "spaces before quotes": (quote_all(CLEAN, ", "), None),
    "total": (CLEAN + "Total,599.5,1331\n", "total_row"),
    "unlabelled total": (CLEAN + ",599.5,1331\n", "total_row"),
    "footnote": (CLEAN + ",,\nSource: the town hall,,\n", "footnotes"),
}


@pytest.mark.parametrize("kind", TWINS)
def test_a_file_saved_another_way_equals_its_clean_twin(read, kind):
    data, note = TWINS[kind]
    dataset = read(data)
    assert dataset.rows == ROWS
    assert list(dataset.notes) == ([note] if note else [])


def test_blank_and_repeated_names_become_distinct(read):
    dataset = read(",a,a,a_2,column_1\n1,2,3,4,5\n6,7,8,9,0\n")
    assert dataset.rows[0] == {"column_1_2": 1, "a": 2, "a_3": 3, "a_2": 4, "column_1": 5}
    assert "a_3" in dataset.notes["repeated_names"]


def test_row_names_from_r_get_a_column(read):
    assert read('"x","y"\n"1",5,6\n"2",7,8\n').rows[1] == {"column_1": 2, "x": 7, "y": 8}


def test_a_header_of_mostly_blank_names_over_text_is_no_title(read):
    body = "ann,red,north,x\nbob,red,south,y\ncy,blue,north,z\n"
    assert read("name,,,\n" + body)["name"] == ["ann", "bob", "cy"]
    assert read("People,,,\nname,team,side,mark\n" + body)["name"] == ["ann", "bob", "cy"]


def test_a_name_among_its_own_values_never_makes_a_title_the_header(read, refusal):
    table = "colour,odor,edible\nred,mild,edible\nbrown,foul,poisonous\nred,mild,edible\n"
    assert read("Mushrooms\n" + table)["odor"] == ["mild", "foul", "mild"]
    assert "`skip_rows=1` for a title" in refusal("Mushrooms,,\n" + table).detail
    assert read("Mushrooms,,\n" + table, skip_rows=1)["odor"] == ["mild", "foul", "mild"]


def test_a_lone_missing_mark_in_the_first_row_could_be_a_name(refusal):
    assert refusal("title,NA\nmario,1.5\nzelda,NA\ntetris,3\n").code == "ambiguous_header"


def test_a_name_may_be_spelled_like_a_missing_mark(read):
    assert read("sample,Na\na,1.5\nb,NA\nc,2\n")["Na"] == [1.5, None, 2]


@pytest.mark.parametrize(
    "data",
    [
        BODY,
        "2104,3,399900\n1600,3,329900\n",
        "1,5;2,5\n3,5;4,5\n",
        "Chur,NA,NA\n" + BODY,
        "a,?\nb,1\nc,?\nd,2\n",
    ],
)
def test_a_file_with_no_header_keeps_its_first_row(read, data):
    dataset = read(data)
    assert len(dataset.rows) == data.count("\n")
    assert dataset.rows == read(data, header=False).rows
    assert "header=true" in dataset.notes["no_header"]


@pytest.mark.parametrize("header", ["land,2019,2020", "0,1,2", "land,1/22/20,1/23/20"])
def test_years_dates_and_counted_names_are_a_header(read, header):
    first = "1" if header[0] == "0" else "Peru"
    assert list(read(f"{header}\n{first},5,6\n{first},7,8\n").types) == header.split(",")


def test_a_first_row_that_could_be_either_is_refused(read, refusal):
    data = "dose,10,20\nmice,5,6\nrats,7,8\n"
    assert refusal(data).field == "header"
    assert read(data, header=True)["20"] == [6, 8]
    assert read(data, header=False)["column_3"] == [20, 6, 8]


@pytest.mark.parametrize(
    "first", ["Chur,1187 sqft,5", "Chur,unknown,5", "Chur,,", "Chur,unknown,unknown"]
)
def test_a_bad_first_row_is_not_taken_for_a_header_or_units(read, first):
    dataset = read(f"town,area,price\n{first}\n{BODY}")
    assert dataset["town"][0] == "Chur"


def test_a_firm_called_total_stays(read):
    dataset = read("firm,sales\nBP,280\nShell,340\nTotal,200\n")
    assert dataset["sales"] == [280, 340, 200]
    assert "possible_summary_row" in dataset.notes


@pytest.mark.parametrize(
    "last", ["Total,,900,90", "Total,,620,90", "Total,FR,620,7", ",,,\nEni,,,"]
)
def test_a_last_row_stays_unless_it_is_surely_no_data(read, last):
    assert len(read(f"firm,land,sales,staff\nBP,UK,280,6\nShell,NL,340,8\n{last}\n").rows) == 3


def test_a_long_file_loses_its_total_but_not_a_firm(read, small_parts):
    data = "firm,sales,change\n" + "BP,2,1\nEni,2,-0.9999\n" * 120_000
    assert read(data + "Total,480000,12\n").stored.rows == 240_000
    assert read(data + "Total,3,50\n").stored.rows == 240_001


@pytest.mark.parametrize("last", ["Chur", "\nChur", "Chur,1"])
def test_a_short_last_row_is_no_footnote(refusal, last):
    assert refusal(CLEAN + last).code == "ragged_row"


def test_write_table_from_r_with_its_defaults(read):
    rows = read('"x" "y"\n"1" 1.5 "a b"\n"2" 2.5 "c"\n').rows
    assert rows[0] == {"column_1": 1, "x": 1.5, "y": "a b"}


def test_one_column_of_words_with_commas_is_not_split(read):
    assert read("name\nDoe, J\nRoe, K\n")["name"] == ["Doe, J", "Roe, K"]


def test_options_override_what_would_be_found(read):
    assert read("x,y\n1,2\na:b\n3:4\n", skip_rows=2, delimiter=":").rows == [{"a": 3, "b": 4}]
    assert read("x\nДом\n".encode("cp1251"), encoding="cp1251")["x"] == ["Дом"]


def test_one_column_with_decimal_commas_is_not_split(read):
    assert read("price\n1,5\n2\n3,25\n")["price"] == [1.5, 2, 3.25]


def test_two_whole_numbers_under_comments_are_two_columns(read):
    assert read("# Exported\narea,price\n" + "2104,399900\n" * 20)["area"] == [2104] * 20


def test_other_delimiters_within_cells_do_not_mislead(read):
    assert read("tags,n\na;b;c,1\nd;e;f,2\n")["n"] == [1, 2]
    assert read("name;size, m\nDoe, J;1,5\nRoe, K;2,5\n")["size, m"] == [1.5, 2.5]


def test_quotes_within_a_cell_are_characters(read):
    assert read('part,n\n5" pipe,1\n"a, b",2\n3" nail,3\n')["part"] == [
        '5" pipe',
        "a, b",
        '3" nail',
    ]


@pytest.mark.parametrize("bad", ["Chur,1", "Chur,1,2,3", "Chur,1,2,"])
def test_a_ragged_row_is_refused_with_its_line(refusal, bad):
    error = refusal(f'Title\n\ntown,area,price\n"two\nlines",1,2\n\n{bad}\n{BODY}')
    assert error.code == "ragged_row"
    assert "Line 7 " in error.detail


def test_many_short_rows_do_not_hide_the_delimiter(refusal):
    assert "Line 3 " in refusal("a;b\n1;2\n3\n4\n5\n6\n").detail


def test_unquoted_decimal_commas_are_refused(refusal):
    assert "Line 2 " in refusal("a,b\n1,5,7\n2,5,8\n3,5,9\n").detail


@pytest.mark.parametrize("later", ["3,c\n", '3,"c"\n4,d\n', '""3"c\n'])
def test_an_unclosed_quote_does_not_swallow_rows(refusal, later):
    error = refusal('n,name\n1,a\n2,"b\n' + later)
    assert error.code == "unclosed_quote"
    assert "line 3" in error.detail


@pytest.mark.parametrize("inches", ["", '5"'])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_pieces_are_cut_between_rows(read, refusal, small_parts, end, inches):
    note = f'one{end}""two"", ' + "x" * 150 + f"{end}three"
    data = f"n,note,size{end}" + "".join(f'{n},"{note}",a{inches}{end}' for n in range(15_000))
    dataset = read(data)
    assert len(dataset.stored.parts) > 1
    assert dataset["n"] == list(range(15_000))
    assert dataset.columns["note"].distinct == 1
    assert "Line 45002 " in refusal(data + "1,2").detail


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("cell", ["é", "€£²°", "§±µ" * 300], ids=range(3))
def test_symbols_do_not_mislead_about_the_encoding(read, encoding, cell):
    assert read(f"x\n{cell}".encode(encoding))["x"] == [cell]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_the_first_accent_may_come_late(read, encoding):
    data = "town\n" + ("x" * 99 + "\n") * 12_000 + ("é" * 98 + "\n") * 12_000
    assert set(read(data.encode(encoding))["town"]) == {"x" * 99, "é" * 98}


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"", "empty_file"),
        (b"\n \n", "empty_file"),
        (b"a,b\n", "no_rows"),
        (bytes(range(256)), "unreadable_text"),
        (CLEAN.encode("utf-16-le"), "unreadable_text"),
        (b"%PDF-1.7\n", "unsupported_format"),
        (b"<!DOCTYPE html>\n<html>", "unsupported_format"),
        (gzip.compress(CLEAN.encode())[:-9], "unreadable_file"),
    ],
)
def test_what_is_not_a_table_is_refused(refusal, data, code):
    assert refusal(data).code == code


def test_a_table_in_a_code_fence(read):
    assert read(f"```csv\n{CLEAN}```\n").rows == ROWS


def test_a_wide_table_under_many_titles(read):
    names, row = ",".join(f"x{n}" for n in range(2_000)), ",".join(["1.23456"] * 2_000)
    dataset = read("\n".join([*(f"Remark {n}" for n in range(40)), names, *[row] * 60]))
    assert (dataset.stored.rows, dataset.stored.columns[-1].name) == (60, "x1999")
