-- Counts and durations, for messages.

create or replace function dbos._counted(p_count numeric, p_noun text)
returns text
language sql immutable as $$
    select trim_scale(p_count)::text || ' ' || p_noun || case when p_count = 1 then '' else 's' end;
$$;

-- Such as `1 day 30 minutes`, whatever the session's IntervalStyle.
create or replace function dbos._in_words(p_duration_ms bigint)
returns text
language sql immutable strict as $$
    select coalesce(
        string_agg(dbos._counted(part.amount, part.unit), ' ' order by part.position), '0 seconds'
    )
    from (
        values
        (1, p_duration_ms / 86400000, 'day'),
        (2, p_duration_ms / 3600000 % 24, 'hour'),
        (3, p_duration_ms / 60000 % 60, 'minute'),
        (4, p_duration_ms % 60000 / 1000.0, 'second')
    ) as part (position, amount, unit)
    where part.amount > 0;
$$;
