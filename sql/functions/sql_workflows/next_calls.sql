-- What the function of a SQL workflow calls. These read no table, so any role may.

create or replace function dbos.go_on(state jsonb)
returns dbos.next_call
language plpgsql immutable as $$
begin
    return row('go_on', state, null, null)::dbos.next_call;
end;
$$;
comment on function dbos.go_on is 'For a SQL workflow to return: call it again with this state.';

-- Raises: 22023.
create or replace function dbos.sleep(duration interval, state jsonb)
returns dbos.next_call
language plpgsql as $$
begin
    perform dbos._checked_duration('duration', dbos._to_ms(dbos._required('duration', duration)));
    return row('sleep', state, duration, null)::dbos.next_call;
end;
$$;
comment on function dbos.sleep is
'For a SQL workflow to return: call it again with this state, after a duration.';

-- Raises: 22023.
create or replace function dbos.wait_for_message(
    topic text, state jsonb, timeout interval default null
)
returns dbos.next_call
language plpgsql as $$
begin
    perform dbos._checked_topic(topic), dbos._checked_duration('timeout', dbos._to_ms(timeout));
    return row('wait_for_message', state, timeout, topic)::dbos.next_call;
end;
$$;
comment on function dbos.wait_for_message is
'For a SQL workflow to return: call it again with this state, once a message has come.';

create or replace function dbos.finish(result jsonb default null)
returns dbos.next_call
language plpgsql immutable as $$
begin
    return row('finish', result, null, null)::dbos.next_call;
end;
$$;
comment on function dbos.finish is 'For a SQL workflow to return: end in SUCCESS with this result.';

create or replace function dbos.current_workflow_id()
returns text
language sql stable as $$
    select nullif(current_setting('dbos.workflow_id', true), '');
$$;
comment on function dbos.current_workflow_id is
'The id of the SQL workflow that is being called, or null.';
