-- Values as explanations spell them.

create or replace function dbos._say_time(p_instant bigint)
returns text
language sql stable as $$
    select coalesce(
        to_char(dbos._to_timestamp(p_instant), 'YYYY-MM-DD HH24:MI:SS TZ'), 'the end of time'
    );
$$;

-- The time between two instants, rounded to its two largest units. Null if it never ends.
create or replace function dbos._say_span(p_from bigint, p_to bigint)
returns text
language sql immutable strict as $$
    select dbos._in_words((round(span.ms / rounding.unit) * rounding.unit)::bigint)
    from (select greatest(p_to::numeric - p_from, 0)) as span (ms)
    cross join lateral (
        select case
            when span.ms < 1000 then 1
            when span.ms < 60000 then 100
            when span.ms < 3600000 then 1000
            when span.ms < 86400000 then 60000
            else 3600000
        end
    ) as rounding (unit)
    where p_to <> dbos._never();
$$;

create or replace function dbos._say_topic(p_topic text)
returns text
language sql stable as $$
    select case p_topic
        when '__null__topic__' then 'with no topic'
        else format('on topic %L', p_topic)
    end;
$$;

-- A step of workflow p_owner_id, to a reader who asked about p_id.
create or replace function dbos._say_step(
    p_id text, p_owner_id text, p_step_id integer, p_name text, p_task text
)
returns text
language sql stable as $$
    select concat(
        format('step %s, %L', p_step_id, p_name), ', of task ' || p_task,
        ', in workflow ' || quote_literal(nullif(p_owner_id, p_id))
    );
$$;

-- The name and message of a stored error. Null if its format hides them.
create or replace function dbos._say_error(p_error text)
returns text
language plpgsql immutable strict as $$
declare
    v_error constant jsonb := dbos._to_jsonb(p_error);
begin
    return nullif(concat_ws(': ', v_error ->> 'name', v_error ->> 'message'), '');
end;
$$;

-- The first ten items, and how many more there are. Null if there are none.
create or replace function dbos._say_list(p_items text[], p_separator text default '; ')
returns text
language sql immutable as $$
    select nullif(array_to_string(p_items[:10], p_separator), '') || case
        when cardinality(p_items) > 10
            then p_separator || 'and ' || (cardinality(p_items) - 10)::text || ' more'
        else ''
    end;
$$;

create or replace function dbos._say_ids(p_ids text[])
returns text
language sql immutable as $$
    select dbos._say_list(array(select quote_literal(unnest(p_ids))), ', ');
$$;

create or replace function dbos._call_hint(p_function text, p_id text, p_more text default '')
returns text
language sql immutable as $$
    select format('select dbos.%s(%L%s);', p_function, p_id, p_more);
$$;

-- A comment to end a hint with. A line break in a name would make the rest a statement.
create or replace function dbos._hint_comment(p_text text)
returns text
language sql immutable as $$
    select ' -- ' || translate(p_text, E'\n\r', '  ');
$$;
