from concurrent.futures import ThreadPoolExecutor

from tests.support import body, everything, houses, problem, stored_files, unique, upload


def at_once(call):
    with ThreadPoolExecutor(6) as pool:
        return list(pool.map(lambda _: call(), range(6)))


def test_retried_uploads_make_one_dataset_and_one_file(api, service):
    before, headers = stored_files(service), {"Idempotency-Key": unique("key")}

    def post(content=b"a,b\n1,2\n", **query):
        return api.post("/datasets", content=content, headers=headers, params=query)

    first, *others = at_once(lambda: body(post(), 201))
    assert others == [first] * 5
    problem(post(b"a,b\n1,3\n"), 422, "idempotency_key_reused")
    problem(post(name="other"), 422, "idempotency_key_reused")
    assert len(stored_files(service) - before) == 1


def test_retried_runs_make_one_run(api):
    dataset, headers = upload(api, houses())["id"], {"Idempotency-Key": unique("key")}

    def post(target="price"):
        request = {"dataset": dataset, "target": target}
        return api.post("/runs?wait=60", json=request, headers=headers)

    answers = at_once(lambda: body(post(), 202))
    assert answers == everything(api, "/runs", dataset=dataset) * 6
    problem(post("sqft"), 422, "idempotency_key_reused")
    # The answer is still there when the request could no longer be planned.
    assert api.delete(f"/datasets/{dataset}").status_code == 204
    assert body(post(), 202) == answers[0]
