"""Bulk actions touch what was counted, at their pace, and nothing holds them up."""

from datetime import timedelta

import psycopg
import pytest

from tests.sql.engine import (
    call,
    enqueue,
    insert,
    racing,
    refused,
    rows,
    stored,
    value,
)
from tests.support.clock import set_clock_offset

ERROR = '{"name": "Down", "message": "the bank is down"}'


def add(db, *ids, status="ERROR", **columns):
    for each in ids:
        insert(db, each, status=status, application_name="shop", **columns)
    return list(ids)


def add_many(db, count):
    db.execute(
        "insert into dbos.workflow_status (workflow_uuid, name, status, queue_name)"
        " select 'w' || n, 'job', 'ERROR', 'jobs' from generate_series(1, %s) as n",
        [count],
    )
    return [f"w{n}" for n in range(1, count + 1)]


def record(db, workflow_id, step_id, name, **columns):
    db.execute(
        "insert into dbos.operation_outputs"
        " (workflow_uuid, function_id, function_name, error, child_workflow_id)"
        " values (%s, %s, %s, %s, %s)",
        [workflow_id, step_id, name, columns.get("error"), columns.get("child")],
    )


def add_family(db, status):
    add(db, "parent", status=status)
    add(db, "child", status=status, parent_workflow_id="parent")
    record(db, "parent", 0, "job", child="child")
    if status == "ERROR":
        record(db, "parent", 1, "DBOS.getResult", child="child", error=ERROR)
    return ["child", "parent"]


def start(db, action, ids, **options):
    return value(db, "start_bulk_action", action, ids, **options)


def progress(db, action_id):
    [row] = call(db, "list_bulk_actions", action_id)
    return row


def catch_up(db):
    while call(db, "keep_house", "shop")[0].again_in_ms == 0:
        pass


def carry_out(db, action, ids, **options):
    """Gives each id's outcome, which the preview must have foretold."""
    forecast = {row.outcome: row.workflows for row in call(db, "preview_bulk_action", action, ids)}
    action_id = start(db, action, ids, **options)
    catch_up(db)
    ended = progress(db, action_id)
    assert ended.status == "finished"
    if not options:
        assert forecast.pop("ready", 0) == ended.done
        assert forecast.items() <= ended.outcomes.items()
    query = "select workflow_id, outcome from dbos.bulk_action_items where action_id = %s"
    return dict(rows(db, query, action_id))


@pytest.mark.parametrize(
    ("action", "outcomes"),
    [
        ("retry", ["retried", "not_failed", "not_failed", "not_found"]),
        ("cancel", ["already_finished", "already_finished", "cancelled", "not_found"]),
        ("resume", ["already_finished", "resumed", "not_stopped", "not_found"]),
        ("delete", ["deleted", "deleted", "unfinished", "not_found"]),
    ],
)
def test_each_action_takes_only_what_it_applies_to(db, worker, action, outcomes):
    worker.finish(worker.take("a"), error=ERROR)
    call(db, "cancel_workflow", enqueue(db, "b"))
    ids = ["a", "b", enqueue(db, "c"), "d"]
    assert carry_out(db, action, ids + ids) == dict(zip(ids, outcomes, strict=True))
    assert call(db, "check_invariants") == []


def test_a_batch_is_bounded_and_a_stop_leaves_the_rest(db, worker):
    action_id = start(db, "retry", add_many(db, 120))
    assert value(db, "advance_bulk_action", action_id)
    done = progress(db, action_id).done
    assert 0 < done <= 50
    assert value(db, "stop_bulk_action", action_id) == "stopped"
    assert value(db, "stop_bulk_action", action_id) == "already_ended"
    catch_up(db)
    assert progress(db, action_id).remaining == 120 - done
    assert len(call(db, "list_workflows", "error", max_rows=200)) == 120 - done


def test_the_procedure_needs_no_worker(db, worker):
    action_id = start(db, "retry", add_many(db, 120), spread_over="200 ms")
    assert rows(db, "call dbos.run_bulk_action(%s)", action_id) == [("finished", {"retried": 120})]


def test_a_spread_keeps_its_pace_and_does_not_catch_up_after_a_pause(db, worker):
    action_id = start(db, "retry", add_many(db, 60), spread_over="1 hour")
    for minutes, done in [(0, 1), (0.1, 1), (1, 2), (600, 3), (600.1, 3), (601, 4)]:
        set_clock_offset(db, timedelta(minutes=minutes))
        catch_up(db)
        assert progress(db, action_id).done == done


def test_one_that_was_retried_and_failed_again_is_left(db, worker):
    worker.finish(worker.take("a"), error=ERROR)
    [(counted_at,)] = rows(db, "select dbos._to_timestamp(dbos._now_ms())")
    before = start(db, "retry", ["a"])
    set_clock_offset(db, timedelta(seconds=1))
    call(db, "retry_workflow", "a")
    worker.finish(*worker.claim(), error=ERROR)
    after = start(db, "retry", ["a"], as_of=counted_at, force=True)
    catch_up(db)
    assert progress(db, before).outcomes == progress(db, after).outcomes == {"changed": 1}
    assert stored(db, "a").status == "ERROR"


def test_one_that_has_begun_since_the_count_is_not_cancelled(db, worker):
    action_id = start(db, "cancel", [enqueue(db, "a"), enqueue(db, "b")])
    worker.claim(1)
    catch_up(db)
    assert progress(db, action_id).outcomes == {"changed": 1, "cancelled": 1}


def test_refusals(db, worker):
    ids = add(db, "a", "b")
    start(db, "retry", [], idempotency_key="used")
    for naming, action, given, options in [
        ("at most 1", "retry", ids, {"at_most": 1}),
        ("action must be one of", "fork", ids, {}),
        ("workflow_ids", "retry", None, {}),
        ("no null", "retry", ["a", None], {}),
        ("negative", "retry", ids, {"spread_over": "-1 s"}),
        ("30 days", "retry", ids, {"spread_over": "1 year"}),
        ("other options", "delete", ids, {"idempotency_key": "used"}),
    ]:
        with refused(db, naming):
            start(db, action, given, **options)
    for function in ("stop_bulk_action", "advance_bulk_action", "list_skipped_workflows"):
        with refused(db, "bulk action 99 does not exist"):
            call(db, function, 99)


def test_a_double_click_starts_one_action(db, other, worker):
    ids = add(db, "a")
    with racing(db, other) as behind:
        first = start(db, "retry", ids, idempotency_key="click")
        second = behind(start, other, "retry", ids, idempotency_key="click")
    assert second.result() == first
    assert len(call(db, "list_bulk_actions")) == 1


def test_a_retry_skips_what_one_retry_warns_of_unless_forced(db, worker):
    add(db, "forked", was_forked_from=True)
    for name, concurrent in [("refunded", []), ("raced", [1])]:
        run = worker.take(name)
        worker.checkpoint(run, 0, error=ERROR)
        worker.checkpoint(run, 1, output="1")
        worker.finish(
            run, error=ERROR, failed_step_id=0, aftermath_step_id=1, concurrent_step_ids=concurrent
        )
    cautions = {"forked": "forked", "refunded": "would_forget", "raced": "would_repeat"}
    assert carry_out(db, "retry", list(cautions)) == cautions
    assert all(row.reason for row in call(db, "list_skipped_workflows", 1))
    assert carry_out(db, "retry", list(cautions), force=True) == dict.fromkeys(cautions, "retried")


def test_a_parent_that_failed_of_a_cancelled_child_is_not_retried(db, worker):
    add(db, "parent")
    add(db, "child", status="CANCELLED", parent_workflow_id="parent")
    error = '{"name": "AwaitedWorkflowCancelled"}'
    record(db, "parent", 0, "DBOS.getResult", child="child", error=error)
    assert carry_out(db, "retry", ["parent"]) == {"parent": "would_fail_again"}


def test_one_that_has_cleaned_up_is_not_resumed(db, worker):
    add(db, "a", status="CANCELLED", cancel_state="heard")
    assert carry_out(db, "resume", ["a"]) == {"a": "cleaned_up"}


def test_a_child_is_retried_once_with_its_parent(db, worker):
    ids = add_family(db, "ERROR")
    assert carry_out(db, "retry", ids) == dict.fromkeys(ids, "retried")
    assert len(call(db, "list_audit_log", "child")) == 1


def test_a_child_stays_with_a_parent_that_is_skipped(db, worker):
    ids = add_family(db, "ERROR")
    db.execute("update dbos.workflow_status set was_forked_from = workflow_uuid = 'parent'")
    assert carry_out(db, "retry", ids) == dict.fromkeys(ids, "forked")


def test_a_child_whose_parent_made_up_for_it_is_skipped(db, worker):
    add_family(db, "ERROR")
    record(db, "parent", 2, "refund")
    assert carry_out(db, "retry", ["child"]) == {"child": "parent_went_on"}


@pytest.mark.parametrize(("action", "status"), [("retry", "ERROR"), ("resume", "CANCELLED")])
def test_a_child_whose_grandparent_made_up_for_it_is_skipped(db, worker, action, status):
    add_family(db, status)
    add(db, "order", status="SUCCESS")
    db.execute(
        "update dbos.workflow_status set parent_workflow_id = 'order'"
        " where workflow_uuid = 'parent'"
    )
    record(db, "order", 0, "DBOS.getResult", child="parent", error=ERROR)
    record(db, "order", 1, "refund")
    assert carry_out(db, action, ["child"]) == {"child": "parent_went_on"}
    assert "'order', saw 'parent' end" in call(db, "list_skipped_workflows", 1)[0].reason


def test_a_child_of_a_forked_parent_is_skipped_whatever_becomes_of_the_parent(db, worker):
    ids = add_family(db, "ERROR")
    call(db, "fork_workflow", "parent", 0)
    action_id = start(db, "retry", ids)
    set_clock_offset(db, timedelta(seconds=1))
    db.execute("select dbos.update_workflow_attributes('parent', '{}')")
    catch_up(db)
    assert progress(db, action_id).outcomes == {"changed": 1, "forked": 1}
    assert carry_out(db, "retry", ["child"]) == {"child": "forked"}


def test_a_workflow_that_is_its_own_ancestor_is_retried(db, worker):
    add(db, "a", parent_workflow_id="b")
    add(db, "b", parent_workflow_id="a")
    assert carry_out(db, "retry", ["a"]) == {"a": "retried"}


def test_a_parent_does_not_take_along_a_child_that_failed_again(db, worker):
    add_family(db, "ERROR")
    action_id = start(db, "retry", ["parent"])
    set_clock_offset(db, timedelta(seconds=1))
    call(db, "retry_workflow", "child")
    worker.finish(*worker.claim(), error=ERROR)
    catch_up(db)
    assert progress(db, action_id).outcomes == {"changed": 1}


def test_a_parent_is_resumed_only_together_with_its_cancelled_children(db, worker):
    ids = add_family(db, "CANCELLED")
    assert carry_out(db, "resume", ["parent"]) == {"parent": "children_left"}
    assert carry_out(db, "resume", ids, spread_over="1 hour") == dict.fromkeys(ids, "resumed")


def test_a_child_that_an_unfinished_parent_needs_is_kept(db, worker):
    enqueue(db, "parent")
    add(db, "child", status="SUCCESS", parent_workflow_id="parent")
    assert carry_out(db, "delete", ["child"]) == {"child": "needed"}
    assert carry_out(db, "delete", ["child"], force=True) == {"child": "deleted"}


def test_a_locked_workflow_holds_up_nothing_and_gets_its_turn_later(db, other, worker):
    action_id = start(db, "retry", add(db, "a", "b", "c"))
    with other.transaction():
        other.execute("select from dbos.workflow_status where workflow_uuid = 'a' for update")
        catch_up(db)
        assert progress(db, action_id).outcomes == {"retried": 2}
    set_clock_offset(db, timedelta(seconds=2))
    catch_up(db)
    assert progress(db, action_id).status == "finished"


def test_a_child_waits_for_its_locked_parent(db, other, worker):
    action_id = start(db, "retry", add_family(db, "ERROR") + add(db, "stranger"))
    with other.transaction():
        other.execute("select from dbos.workflow_status where workflow_uuid = 'parent' for share")
        for seconds in (0, 2):
            set_clock_offset(db, timedelta(seconds=seconds))
            catch_up(db)
            assert progress(db, action_id).outcomes == {"retried": 1}
    set_clock_offset(db, timedelta(seconds=4))
    catch_up(db)
    assert progress(db, action_id).outcomes == {"retried": 3}


def test_a_batch_under_way_holds_up_no_other_housekeeper(db, other, worker):
    action_id = start(db, "retry", add_many(db, 60))
    with other.transaction():
        call(other, "advance_bulk_action", action_id)
        catch_up(db)
    catch_up(db)
    assert progress(db, action_id).outcomes == {"retried": 60}


@pytest.mark.parametrize("when", ["", "deferrable initially deferred"])
def test_a_workflow_that_cannot_be_deleted_is_reported(db, worker, when):
    ids = add(db, "a", "b")
    db.execute(f"create table public.orders (id text references dbos.workflow_status {when})")
    db.execute("insert into public.orders values ('a')")
    assert carry_out(db, "delete", ids, force=True) == {"a": "error", "b": "deleted"}
    assert "orders" in call(db, "list_skipped_workflows", 1)[0].reason


def test_a_triggers_assertion_is_reported(db, worker):
    ids = add(db, "a", "b")
    db.execute(
        """create function public.refuse() returns trigger language plpgsql
            as 'begin assert false; end';
        create trigger refuse before delete on dbos.workflow_status
            for each row when (old.workflow_uuid = 'a') execute function public.refuse()"""
    )
    assert carry_out(db, "delete", ids, force=True) == {"a": "error", "b": "deleted"}


def test_a_batch_leaves_the_callers_constraints_deferred(db, worker):
    db.execute(
        """create table public.orders (id integer primary key);
        create table public.lines (id integer references public.orders initially deferred)"""
    )
    simple = value(db, "open_worker", "mail", '[{"name": "send"}]')
    action_id = start(db, "retry", add(db, "a"))
    with db.transaction():
        db.execute("insert into public.lines values (1)")
        call(db, "keep_alive", simple)
        db.execute("insert into public.orders values (1)")
        call(db, "keep_alive", simple)
        db.execute("insert into public.lines values (2)")
        db.execute("insert into public.orders values (2)")
    assert progress(db, action_id).outcomes == {"retried": 1}


def test_a_workflow_that_outlasts_the_statement_timeout_is_reported(db, worker):
    action_id = start(db, "delete", add(db, "a", "b"))
    db.execute(
        """create function public.hang() returns trigger language plpgsql
            as 'begin perform pg_sleep(60); return old; end';
        create trigger hang before delete on dbos.workflow_status
            for each row when (old.workflow_uuid = 'a') execute function public.hang();
        set statement_timeout = '3s'"""
    )
    catch_up(db)
    assert progress(db, action_id).outcomes == {"error": 1, "deleted": 1}


def test_a_simple_worker_does_it_in_the_starters_name_and_gains_no_right(db, connect, worker):
    add(db, "a", was_forked_from=True)
    operator, simple = (f"{kind}_{db.info.dbname}" for kind in ("operator", "simple"))
    db.execute(f"create role {operator}; create role {simple}")
    call(db, "grant_access", operator, "operator")
    call(db, "grant_access", simple, "worker", "mail")
    starter, helper = connect(), connect()
    starter.execute(f"set role {operator}; set dbos.actor = 'ada'; set application_name = 'desk'")
    helper.execute(f"set role {simple}; set dbos.actor = 'bob'")
    heard = []
    helper.add_notice_handler(lambda notice: heard.append(notice.message_primary))

    action_id = start(starter, "retry", ["a"], force=True)
    call(helper, "keep_alive", value(helper, "open_worker", "mail", '[{"name": "send"}]'))
    [entry] = call(db, "list_audit_log", "a")
    assert (entry.role_name, entry.actor, entry.client) == (operator, "ada", "desk")
    assert entry.detail == {"force": True, "bulk_action": action_id}
    assert heard == []
    for statement in (
        "select dbos.start_bulk_action('delete', '{a}')",
        "select dbos.stop_bulk_action(1)",
        "select dbos._advance_bulk_actions(0)",
        "select from dbos.bulk_action_items",
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            helper.execute(statement)
