-- Only for calls of earlier releases that the upgrade holds up, and that go on in their old bodies.

create or replace function dbos._start(
    p_row dbos.workflow_status, p_request jsonb, p_default_ids text[]
)
returns text[]
language plpgsql as $$
begin
    -- The row was drafted without the new columns. A copy has them.
    return dbos._create_workflows(
        dbos._with_owner((array[p_row])[1], p_request), p_request, p_default_ids,
        dbos._text_array(p_request -> 'inputs')
    );
end;
$$;

create or replace function dbos._replay_of(
    p_row dbos.workflow_status, p_reader_format integer, p_most_bytes bigint, p_now bigint
)
returns table (input text, history json)
language sql stable as $$
    select replay.input, replay.history
    from dbos._kept_for(
        p_row.workflow_uuid, p_row.inputs, p_row.log_format, p_row.owner_xid is not null
    ) as kept
    cross join lateral dbos._replay_of(
        p_row, kept.input, kept.has_history, p_reader_format, p_most_bytes, p_now
    ) as replay;
$$;

-- The next claim delivers them.
create or replace function dbos._deliver_signals(p_now bigint)
returns integer
language plpgsql as $$
begin
    return 0;
end;
$$;

-- A migration renames a function that gains a parameter, if a user's view or function needs it.
-- Its old body would not fit the later schema, so it calls its successor instead.
do $$
declare
    v_old record;
begin
    for v_old in
        select
            own.proname as name,
            pg_catalog.pg_get_function_arguments(own.oid) as parameters,
            pg_catalog.pg_get_function_result(own.oid) as result,
            case own.provolatile when 's' then 'stable' else '' end as volatility,
            case
                when own.proretset then 'return query select * from'
                when own.prorettype = 'void'::regtype then 'perform'
                else 'return'
            end as verb,
            (
                select string_agg(format('%I => $%s', own.proargnames[n], n), ', ')
                from generate_series(1, own.pronargs) as n
            ) as arguments
        from pg_catalog.pg_proc as own
        where own.pronamespace = 'dbos'::regnamespace and starts_with(own.proname, '_older_')
    loop
        execute format(
            'create or replace function dbos.%I(%s) returns %s language plpgsql %s as %L',
            v_old.name, v_old.parameters, v_old.result, v_old.volatility,
            format('begin %s dbos.%I(%s); end', v_old.verb, substr(v_old.name, 8), v_old.arguments)
        );
    end loop;
end;
$$;
