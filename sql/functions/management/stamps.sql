-- Acting on a state that a person has seen. A page keeps the stamp of what it shows, and presents
-- it with the change.

-- A queue's or a schedule's entries are written under its lock, so its last names its state. A
-- workflow's steps do not count as changes, or a busy one could never be cancelled. Raises: 22023.
create or replace function dbos.state_stamp(subject_kind text, subject text)
returns text
language plpgsql stable as $$
#variable_conflict use_variable
declare
    v_kind constant text :=
        dbos._checked_choice('subject_kind', subject_kind, '{workflow,queue,schedule}');
begin
    if v_kind = 'workflow' then
        return (
            select concat_ws(' ', workflow.status, workflow.created_at, workflow.completed_at)
            from dbos.workflow_status as workflow
            where workflow.workflow_uuid = subject
        );
    end if;
    return (
        -- The sum keeps the planner off the index of all entries.
        select coalesce(max(entry.entry_id + 0), 0)::text from dbos.audit_entries as entry
        where entry.subject = subject and entry.subject_kind = v_kind
    );
end;
$$;
comment on function dbos.state_stamp is
'A text that changes with a workflow''s status, or when a queue or schedule is managed.';

-- Locks: the subject, or with `children` its family, as the call that follows would.
-- Raises: DB002, 22023.
create or replace function dbos.lock_if_unchanged(
    subject_kind text, subject text, stamp text, children boolean default false
)
returns boolean
language plpgsql as $$
begin
    case dbos._checked_choice('subject_kind', subject_kind, '{workflow,queue,schedule}')
        when 'queue' then perform dbos._existing_queue(subject);
        when 'schedule' then perform dbos._existing_schedule(subject);
        else
            perform dbos._lock_workflows(array[subject], children);
            perform dbos._lock_workflow(subject);
    end case;
    return stamp is not distinct from dbos.state_stamp(subject_kind, subject);
end;
$$;
comment on function dbos.lock_if_unchanged is
'Locks a workflow, queue or schedule for the transaction. True if it still has this state_stamp.';
