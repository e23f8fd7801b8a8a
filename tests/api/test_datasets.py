import socket

import pytest

from tests.support import (
    ENDLESS,
    body,
    eventually,
    houses,
    problem,
    stored_files,
    submit,
    train,
    train_model,
    upload,
)

CSV = b"sqft,frame,sold,price\n1000,steel,2024-01-31,200\n3000,timber,2024-03-01,400\n"


def test_an_upload_is_profiled_and_can_be_read_back(api):
    response = api.post("/datasets?name=houses", content=CSV)
    dataset = body(response, 201)
    columns = {column["name"]: column for column in dataset["columns"]}
    assert (dataset["name"], dataset["rows"]) == ("houses", 2)
    assert [columns["sqft"][key] for key in ("type", "min", "max", "mean")] == [
        "number",
        1000,
        3000,
        2000,
    ]
    assert columns["sold"]["min"].startswith("2024-01-31")
    assert body(api.get(response.headers["location"])) == dataset
    rows = body(api.get(f"/datasets/{dataset['id']}/rows?offset=1&limit=5"))["rows"]
    assert [(row["sqft"], row["frame"]) for row in rows] == [(3000, "timber")]
    assert body(api.get(f"/datasets/{dataset['id']}/rows?offset=9"))["rows"] == []


@pytest.mark.parametrize("form", [False, True])
def test_a_body_larger_than_the_buffer_arrives_whole(api, form):
    count = 1_200_000
    text = b"n,padding\n" + b"".join(b"%d,123456789.125\n" % n for n in range(count))
    sent = {"files": {"file": ("n.csv", text)}} if form else {"content": text}
    dataset = body(api.post("/datasets", **sent), 201)
    assert dataset["rows"] == count
    assert dataset["columns"][0]["mean"] == pytest.approx((count - 1) / 2, rel=1e-12)
    body_of_last = body(api.get(f"/datasets/{dataset['id']}/rows?offset={count - 1}"))
    assert body_of_last["rows"][0]["n"] == count - 1
    assert api.delete(f"/datasets/{dataset['id']}").status_code == 204


def test_a_form_needs_exactly_one_whole_file(api):
    assert problem(api.post("/datasets", files={"data": CSV}), 422)["field"] == "data"
    extra = api.post("/datasets", files={"file": CSV}, data={"name": "houses"})
    assert "query" in problem(extra, 422, "invalid_form")["detail"]
    head = b'--x\r\nContent-Disposition: form-data; name="file"\r\n\r\n'
    for content_type, content in [
        ("multipart/form-data; boundary=x", head + CSV),
        ("multipart/form-data; boundary=x", b"--x--\r\n"),
        ("multipart/form-data; boundary=x", CSV),
        ("multipart/form-data", head + CSV + b"\r\n--x--\r\n"),
    ]:
        response = api.post("/datasets", content=content, headers={"content-type": content_type})
        problem(response, 422, "invalid_form")


def test_options_reach_the_reader(api):
    dataset = upload(api, "a;b\n1;-200\n2;7\n", delimiter=";", missing=["-200"], text=["a"])
    assert [(each["type"], each["missing"]) for each in dataset["columns"]] == [
        ("text", 0),
        ("number", 1),
    ]
    assert problem(api.post("/datasets?decimal=x", content=CSV), 422)["field"] == "decimal"


def test_lists_page_newest_first(api):
    ids = [upload(api, CSV)["id"] for _ in range(3)]
    first = body(api.get("/datasets?limit=2"))
    second = body(api.get("/datasets", params={"limit": 1, "after": first["next"]}))
    assert [item["id"] for item in first["items"] + second["items"]] == ids[::-1]


def test_a_file_goes_when_nothing_refers_to_it(api, service):
    before = stored_files(service)
    base = upload(api, houses(30))
    base_files = stored_files(service) - before
    extension = upload(api, houses(20, seed=1), extends=base["id"])
    assert (extension["rows"], extension["extends"]) == (50, base["id"])
    model = train(api, base, "price")["model"]

    assert api.delete(f"/datasets/{base['id']}").status_code == 204
    problem(api.get(f"/datasets/{base['id']}"), 404, "dataset_not_found")
    assert base_files
    assert base_files < stored_files(service)
    assert train_model(api, extension, "price")["metrics"]["rows"] == 50

    assert api.delete(f"/datasets/{extension['id']}").status_code == 204
    assert stored_files(service) == before
    body(api.get(f"/models/{model}"))


def test_an_unfinished_run_holds_its_datasets(api):
    data, validation = upload(api, houses()), upload(api, houses(seed=1))
    run = submit(api, data, "price", solver=ENDLESS, validation={"dataset": validation["id"]})
    for dataset in (data, validation):
        refusal = problem(api.delete(f"/datasets/{dataset['id']}"), 409, "dataset_in_use")
        assert run["id"] in refusal["detail"]
    body(api.post(f"/runs/{run['id']}/cancel"))
    assert api.delete(f"/datasets/{data['id']}").status_code == 204


def test_refused_uploads_leave_nothing_behind(api, service):
    base = upload(api, CSV)
    files, newest = stored_files(service), body(api.get("/datasets?limit=1"))
    problem(api.post("/datasets", content=b""), 422)
    problem(api.post("/datasets", content=b"PAR1 and then nonsense"), 422)
    problem(api.post(f"/datasets?extends={base['id']}", content=b"other\n1\n"), 422)
    assert problem(api.post("/datasets?extends=nope", content=CSV), 404)["field"] == "extends"
    assert (stored_files(service), body(api.get("/datasets?limit=1"))) == (files, newest)


def test_a_body_that_is_cut_short_makes_no_dataset(api, service):
    files, newest = stored_files(service), body(api.get("/datasets?limit=1"))
    head = b"POST /datasets HTTP/1.1\r\nHost: localhost\r\nX-Request-ID: cut-short\r\n"
    with socket.create_connection(("127.0.0.1", service.port)) as connection:
        connection.sendall(head + b"Content-Length: 9999\r\n\r\n" + CSV)
    eventually(lambda: "cut-short" in service.log)
    assert (stored_files(service), body(api.get("/datasets?limit=1"))) == (files, newest)
