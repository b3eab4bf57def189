-- The calls that name several workflows inside JSON.

-- Raises: 08006, and what the nodes raise.
create or replace function dbos._send_to_homes(p_messages jsonb)
returns void
language plpgsql as $$
declare
    v_home record;
begin
    for v_home in
        select * from dbos._by_home(array(
            select sent.message ->> 'destination_id'
            from jsonb_array_elements(p_messages) as sent (message)
        ))
    loop
        perform dbos._ask(v_home.node, format(
            'select null::json from dbos.submit_messages(%L)', (
                select jsonb_agg(sent.message order by sent.position)
                from jsonb_array_elements(p_messages) with ordinality as sent (message, position)
                where array_position(v_home.ids, sent.message ->> 'destination_id') is not null
            )
        ), true, v_home.tenant);
    end loop;
end;
$$;

-- A node that does not answer holds up only those who wait for its workflows.
create or replace function dbos._check_at_homes(p_conditions jsonb)
returns setof bigint
language sql as $$
    select asked.positions[held.number::integer]
    from (
        select
            home.node, array_agg(given.position) as positions,
            jsonb_agg(given.condition) as conditions
        from jsonb_array_elements(p_conditions) with ordinality as given (condition, position)
        inner join dbos._homes_of(array(
            select jsonb_path_query(p_conditions, '$[*].id') #>> '{}'
        )) as home on given.condition ->> 'id' = home.id
        where home.fault is null
        group by home.node
    ) as asked
    cross join lateral dbos._try_to_ask(asked.node, format(
        'select json_agg(held) from dbos.check_conditions(%L) as held', asked.conditions
    )) as tried
    cross join lateral json_array_elements_text(tried.answer) as held (number);
$$;

-- Ends on different nodes are compared by those nodes' clocks.
create or replace function dbos._first_finished_at_homes(p_ids text[])
returns text
language sql as $$
    select first.id
    from dbos._by_home(p_ids) as home
    cross join lateral dbos._ask(home.node, format(
        'select json_build_array(id, (select completed_at from dbos.find_workflows(array[id]))) '
        'from dbos.first_finished(%L) as id', home.ids
    ), false, home.tenant) as asked (answer)
    cross join lateral (select asked.answer ->> 0, (asked.answer ->> 1)::timestamptz)
        as first (id, at)
    where first.id is not null
    order by first.at, array_position(p_ids, first.id)
    limit 1;
$$;
