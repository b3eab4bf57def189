"""Changing a workflow's code while runs of the old code are unfinished."""

from dbos_pg.calls.builtin import Act
from dbos_pg.calls.sync_and_async import current_run, twins
from dbos_pg.core.arguments import require_string
from dbos_pg.core.operations import Operation, done, mapped
from dbos_pg.errors import InvalidArgument
from dbos_pg.run.run import Run


def _patch(name: str) -> Operation[bool]:
    """True where the new code should run: in all runs but those that had passed this patch."""
    run = current_run("patch")
    marker = _marker(run, name)
    is_old = run.has_passed_here or name in run.declined_patches
    if is_old and not _is_next(run, marker):
        # Half of the old code and half of the new could do a moved step twice, or never.
        run.declined_patches |= {name}
        return done(False)
    act = Act(run, marker, "record")
    # A later call's record, without this one, would pass for the old code's.
    act.call.goes_first = True
    return mapped(act.perform(), lambda recorded: True)


def _deprecate_patch(name: str) -> Operation[None]:
    """Stands where `patch` stood, once no run of the old code is left, until none has its mark."""
    run = current_run("deprecate_patch")
    marker = _marker(run, name)
    if _is_next(run, marker):
        return mapped(Act(run, marker, "record").perform(), lambda recorded: None)
    return done(None)


def _marker(run: Run, name: str) -> str:
    run.check_builder("patch")
    require_string(name=name)
    if not name.strip() or len(name.encode()) > 512:
        raise InvalidArgument("a patch's name must not be blank, nor over 512 bytes long")
    return f"DBOS.patch-{name}"


def _is_next(run: Run, marker: str) -> bool:
    return run.numbering.name_at_next(run.lane) == marker


patch, patch_async = twins(_patch, can_race=False)
deprecate_patch, deprecate_patch_async = twins(_deprecate_patch, can_race=False)
