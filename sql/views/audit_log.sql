create or replace view dbos.audit_log as
select
    entry.entry_id,
    dbos._to_timestamp(entry.done_at) as done_at,
    entry.action,
    entry.subject_kind,
    entry.subject,
    entry.detail,
    entry.role_name,
    entry.login_name,
    entry.actor,
    entry.client,
    host(entry.client_address) as client_address
from dbos.audit_entries as entry;
comment on view dbos.audit_log is
'Who changed which workflow, queue, schedule, version or grant, when, and from which client.';

comment on column dbos.audit_log.entry_id is 'Rises with each entry. Indexed.';
comment on column dbos.audit_log.done_at is 'When it was done.';
comment on column dbos.audit_log.action is 'Such as cancel, retry, fork, delete, pause or update.';
comment on column dbos.audit_log.subject_kind is 'Such as workflow, queue, schedule or role.';
comment on column dbos.audit_log.subject is 'The id or name of what was changed. Indexed.';
comment on column dbos.audit_log.detail is
'The options of the call, or each changed setting as [old, new].';
comment on column dbos.audit_log.role_name is 'The role that did it.';
comment on column dbos.audit_log.login_name is 'The role that logged in, before any `set role`.';
comment on column dbos.audit_log.actor is
'The setting dbos.actor: whom the client said that it acted for.';
comment on column dbos.audit_log.client is 'The application_name that the client gave.';
comment on column dbos.audit_log.client_address is 'Its address. Null on a Unix socket.';

-- Raises: 22023.
create or replace function dbos.list_audit_log(
    subject text default null, before_id bigint default null, max_rows integer default 100
)
returns setof dbos.audit_log
language plpgsql stable
set plan_cache_mode = force_custom_plan as $$
#variable_conflict use_variable
declare
    v_limit constant integer := dbos._checked_count('max_rows', max_rows);
begin
    return query
    select entry.* from dbos.audit_log as entry
    where (subject is null or entry.subject = subject)
        and (before_id is null or entry.entry_id < before_id)
    order by entry.entry_id desc
    limit v_limit;
end;
$$;
comment on function dbos.list_audit_log is
'A page of the audit log, newest first. For the next, pass the last row''s entry_id.';
