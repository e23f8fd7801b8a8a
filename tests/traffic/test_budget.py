"""The order in which waiting work is admitted."""

import asyncio

from app.api.budget import Lane
from app.api.workloads import Work


def admitted(lane, *works, cancelled=()):
    """The groups of `works`, by place, that run together. The first comes before the others."""

    async def run():
        tasks = [asyncio.create_task(lane.enter(work)) for work in works]
        await asyncio.sleep(0)
        for place in cancelled:
            tasks[place].cancel()
        waiting, groups = set(range(len(works))) - set(cancelled), []
        while waiting:
            await asyncio.sleep(0.01)
            groups.append(sorted(place for place in waiting if tasks[place].done()))
            assert groups[-1], "Nothing runs, and yet work waits."
            for place in groups[-1]:
                waiting.remove(place)
                lane.leave(works[place])
        assert lane.used == 0
        return groups

    return asyncio.run(run())


def test_the_shortest_goes_first_and_work_that_never_fits_goes_alone():
    works = [Work(100, 1), Work(500, 3), Work(60, 2), Work(60, 1), Work(30, 1)]
    assert admitted(Lane(100), *works) == [[0], [3, 4], [2], [1]]


def test_a_lane_may_bound_the_number_too():
    assert admitted(Lane(100, at_once=2), *[Work(1, 1)] * 3) == [[0, 1], [2]]


def test_work_that_is_given_up_keeps_no_room_and_no_place():
    works = [Work(10, 1), Work(100, 1), Work(50, 2), Work(50, 3)]
    assert admitted(Lane(100), *works, cancelled=[1]) == [[0, 2], [3]]


def test_one_request_passes_a_lane_that_is_full_of_storage_work():
    works = [*[Work(100, 1, uses_storage=True)] * 2, Work(60, 2), Work(60, 3)]
    assert admitted(Lane(100), *works) == [[0, 2], [1, 3]]
