"""Reads lists a page at a time, newest first."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sqlalchemy import Row, Select, Table

from app.store.database import Database

Item = TypeVar("Item")


@dataclass(frozen=True)
class Paging:
    """A page's size, and the cursor that the previous page gave."""

    limit: int
    after: int | None = None


@dataclass(frozen=True)
class Page(Generic[Item]):
    """Some items of a list, and the cursor of the next page if there is one."""

    items: list[Item]
    next: str | None


def read_page(
    database: Database,
    table: Table,
    query: Select[*tuple[Any, ...]],
    paging: Paging,
    to_item: Callable[[Row[*tuple[Any, ...]]], Item],
) -> Page[Item]:
    position = table.c.position
    query = query.add_columns(position).order_by(position.desc()).limit(paging.limit + 1)
    if paging.after is not None:
        query = query.where(position < paging.after)
    with database.read() as connection:
        rows = connection.execute(query).all()
    shown = rows[: paging.limit]
    cursor = str(shown[-1].position) if len(rows) > paging.limit else None
    return Page([to_item(row) for row in shown], cursor)
