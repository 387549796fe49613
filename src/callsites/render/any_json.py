"""The API's one way to JSON."""

from callsites.model.findings import Audit
from callsites.model.frames import Backtrace
from callsites.model.groups import Group
from callsites.render.audit_json import audit_to_json
from callsites.render.backtrace_json import backtrace_to_json
from callsites.render.groups import group_to_json


def to_json(result: Backtrace | Audit | Group) -> dict[str, object]:
    """The object that the command prints with `--format json`, ready for `json.dumps`."""
    if isinstance(result, Group):
        return group_to_json(result)
    return audit_to_json(result) if isinstance(result, Audit) else backtrace_to_json(result)
