"""What a table's groups of methods share."""

from typing import Self

from geodist.errors import GeodistError
from geodist.execution.session import Session
from geodist.logical import nodes


class TableBase:
    def __init__(self, session: Session, plan: nodes.Node) -> None:
        self._session = session
        self._plan = plan

    @property
    def _newest(self) -> nodes.Node:
        return self._session.newest(self._plan)

    def _then(self, plan: nodes.Node) -> Self:
        return type(self)(self._session, plan)

    def _plan_of(self, other: object, purpose: str) -> nodes.Node:
        if not isinstance(other, TableBase):
            raise GeodistError(f"{purpose} takes a Table, not a {type(other).__name__}. Make one with db.create_table.")
        return other._newest
