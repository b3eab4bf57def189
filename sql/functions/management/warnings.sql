-- Calls that are let through, though they may not do what the caller meant.
-- sql/README.md lists the codes.

create or replace function dbos._is_strict()
returns boolean
language sql stable as $$
    select coalesce(nullif(current_setting('dbos.strict', true), '')::boolean, false);
$$;

-- The message holds the advice too, since most drivers show no hint.
create or replace function dbos._warn_about(p_id text, p_code text, p_message text)
returns void
language plpgsql as $$
begin
    raise warning '%', p_message using errcode = p_code, detail = p_id;
end;
$$;

-- p_action, such as `a retry`, is about to run p_row again.
create or replace function dbos._warn_if_forked(p_row dbos.workflow_status, p_action text)
returns void
language plpgsql as $$
begin
    if p_row.was_forked_from then
        perform dbos._warn_about(p_row.workflow_uuid, '01DC9', format(
            'workflow %L has already been forked, as %s, so %s may do its work twice',
            p_row.workflow_uuid, dbos._say_forks(p_row), p_action
        ));
    end if;
end;
$$;

-- Raises: p_refusal, if the setting dbos.strict is on.
create or replace function dbos._warn_or_refuse(
    p_id text, p_code text, p_refusal text, p_message text
)
returns void
language plpgsql as $$
begin
    if dbos._is_strict() then
        raise exception '%', p_message using errcode = p_refusal;
    end if;
    perform dbos._warn_about(p_id, p_code, p_message);
end;
$$;
