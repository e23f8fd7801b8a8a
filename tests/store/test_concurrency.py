from concurrent.futures import ThreadPoolExecutor

from tests.support import (
    ENDLESS,
    body,
    ended,
    events,
    everything,
    houses,
    submit,
    train,
    upload,
)


def test_fifty_clients_at_once_all_succeed(start_service):
    api = start_service("--workers", 2).api

    def client(number):
        dataset = upload(api, houses(seed=number))
        run = train(api, dataset, "price", model=f"m{number % 5}")
        name, version = run["model"].split(":")
        body(api.put(f"/models/{name}/live", json={"version": int(version)}))
        assert api.delete(f"/runs/{run['id']}").status_code == 204
        assert api.delete(f"/datasets/{dataset['id']}").status_code == 204
        return run["model"]

    with ThreadPoolExecutor(50) as pool:
        made = set(pool.map(client, range(100)))
    assert made == {f"m{name}:{version}" for name in range(5) for version in range(1, 21)}


def test_two_replicas_and_two_workers_take_each_run_exactly_once(
    start_service, postgres_url, tmp_path, tmp_path_factory
):
    def host(*arguments, trainers):
        """With a temporary folder of its own, it gets no notifications, as on another host."""
        return start_service(
            *arguments,
            FITLINE_DATABASE_URL=postgres_url,
            FITLINE_STORAGE_URL=tmp_path,
            FITLINE_TRAINERS=trainers,
            TMPDIR=tmp_path_factory.mktemp("host"),
        )

    replicas = [host(trainers=0).api for _ in range(2)]
    workers = [host("worker", trainers=2) for _ in range(2)]
    dataset = upload(replicas[0], houses())

    def client(number):
        run = submit(replicas[number % 2], dataset, "price", model="shared")
        return ended(replicas[1 - number % 2], run)

    with ThreadPoolExecutor(200) as pool:
        runs = list(pool.map(client, range(200)))
    assert {(run["status"], run["attempt"]) for run in runs} == {("succeeded", 1)}
    versions = everything(replicas[1], "/models/shared/versions")
    assert [model["version"] for model in versions] == list(range(200, 0, -1))
    assert {model["run"] for model in versions} == {run["id"] for run in runs}

    run = submit(replicas[0], dataset, "price", solver=ENDLESS)
    with replicas[1].stream("GET", f"/runs/{run['id']}/events") as response:
        coming = events(response)
        next(data for name, _, data in coming if name == "cost")
        body(replicas[0].post(f"/runs/{run['id']}/cancel"))
        assert list(coming)[-1][2]["status"] == "cancelled"

    assert [worker.stop() for worker in workers] == [0, 0]
    trained = [worker.log.count("A run succeeded") for worker in workers]
    assert sum(trained) == 200
    assert min(trained) > 0
