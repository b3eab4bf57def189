-- The ticks of a cron expression, for workers that have no Python. They are those of
-- dbos_pg/worker/cron.py, spelled alike, so that a tick has one id whoever fires it.

-- A field's values as a JSON array. Those that depend on the month stay words, such as `5l`.
create or replace function dbos._cron_field(
    p_field text, p_title text, p_low integer, p_high integer, p_names text[] default '{}'
)
returns jsonb
language sql as $$
    select jsonb_agg(case
        when p_title = 'day of the month' and part.text ~ '^lw?$' then to_jsonb(part.text)
        when p_title <> 'day of the week' then to_jsonb(matched.value)
        else coalesce(
            to_jsonb(matched.value % 7 || substring(part.text from '(?<=[0-9])l$|#[1-5]$')),
            to_jsonb(matched.value % 7)
        )
    end)
    from regexp_split_to_table(lower(p_field), ',') as part (text)
    cross join lateral unnest(dbos._cron_values(part.text, p_title, p_low, p_high, p_names))
        as matched (value);
$$;

-- Raises: 22023.
create or replace function dbos._parse_cron(p_cron text)
returns jsonb
language plpgsql as $$
declare
    v_fields text[] := string_to_array(dbos._checked_cron(p_cron), ' ');
    v_hours jsonb;
begin
    if cardinality(v_fields) = 5 then
        v_fields := '0'::text || v_fields;
    end if;
    v_hours := dbos._cron_field(v_fields[3], 'hour', 0, 23);
    return jsonb_build_object(
        'second', dbos._cron_field(v_fields[1], 'second', 0, 59),
        'minute', dbos._cron_field(v_fields[2], 'minute', 0, 59),
        'hour', v_hours,
        'day', dbos._cron_field(v_fields[4], 'day of the month', 1, 31),
        'month', dbos._cron_field(v_fields[5], 'month', 1, 12, dbos._month_names()),
        'weekday', dbos._cron_field(v_fields[6], 'day of the week', 0, 7, dbos._weekday_names()),
        'needs_both_days', v_fields[4] like '*%' or v_fields[6] like '*%',
        'is_interval', v_fields[2] like '*%' or v_fields[3] like '*%'
            or v_hours @> to_jsonb(array(select generate_series(0, 23)))
    );
end;
$$;

create or replace function dbos._is_cron_day(p_cron jsonb, p_day date)
returns boolean
language plpgsql stable as $$
declare
    v_number constant integer := date_part('day', p_day);
    v_weekday constant integer := date_part('dow', p_day);
    v_last constant date := date_trunc('month', p_day::timestamp) + interval '1 month -1 day';
    v_last_weekday constant date := v_last - greatest(date_part('isodow', v_last)::integer - 5, 0);
    v_by_month constant boolean := p_cron -> 'day' @> to_jsonb(v_number)
        or p_day = v_last and p_cron -> 'day' ? 'l'
        or p_day = v_last_weekday and p_cron -> 'day' ? 'lw';
    v_by_week constant boolean := p_cron -> 'weekday' @> to_jsonb(v_weekday)
        or p_day + 7 > v_last and p_cron -> 'weekday' ? (v_weekday || 'l')
        or p_cron -> 'weekday' ? (v_weekday || '#' || (v_number + 6) / 7);
begin
    if (p_cron -> 'needs_both_days')::boolean then
        return v_by_month and v_by_week;
    end if;
    return v_by_month or v_by_week;
end;
$$;

-- The first reading of a clock after p_after that matches. Raises: 22023 if there is none.
create or replace function dbos._next_cron_time(p_cron jsonb, p_after timestamp)
returns timestamp
language plpgsql as $$
declare
    v_time timestamp := p_after + interval '1 second';
    v_day date;
    v_unit text;
begin
    while v_time < p_after + interval '50 years' loop
        v_unit := case
            when not p_cron -> 'month' @> to_jsonb(date_part('month', v_time)) then 'month'
            when v_time::date is distinct from v_day and not dbos._is_cron_day(p_cron, v_time::date)
                then 'day'
            when not p_cron -> 'hour' @> to_jsonb(date_part('hour', v_time)) then 'hour'
            when not p_cron -> 'minute' @> to_jsonb(date_part('minute', v_time)) then 'minute'
            when not p_cron -> 'second' @> to_jsonb(date_part('second', v_time)) then 'second'
        end;
        if v_unit is null then
            return v_time;
        end if;
        v_day := v_time;
        v_time := date_trunc(v_unit, v_time) + ('1 ' || v_unit)::interval;
    end loop;
    perform dbos._refuse('the cron expression has no further tick');
    return null;
end;
$$;

-- In the session's time zone.
create or replace function dbos._utc_offset(p_time timestamptz)
returns interval
language sql stable as $$
    select date_part('timezone', p_time) * interval '1 second';
$$;

-- The instant in (p_from, p_to] at which the clocks change.
create or replace function dbos._clock_change(p_from timestamptz, p_to timestamptz)
returns timestamptz
language plpgsql stable as $$
declare
    v_middle timestamptz;
begin
    while p_to - p_from > interval '1 second' loop
        v_middle :=
            to_timestamp(floor((date_part('epoch', p_from) + date_part('epoch', p_to)) / 2));
        if dbos._utc_offset(v_middle) = dbos._utc_offset(p_from) then
            p_from := v_middle;
        else
            p_to := v_middle;
        end if;
    end loop;
    return p_to;
end;
$$;

-- An interval keeps its pace through a clock change. A fixed time fires once: the first time that
-- the clocks show it, or when they jump over it. Days are 24 hours here, whatever the clocks do.
create or replace function dbos._next_tick(p_cron jsonb, p_after timestamptz)
returns timestamptz
language plpgsql as $$
declare
    v_is_fixed constant boolean := not (p_cron -> 'is_interval')::boolean;
    v_offset interval := dbos._utc_offset(p_after);
    v_jump interval := v_offset - dbos._utc_offset(p_after - interval '3 hours');
    v_tick timestamptz;
    v_horizon timestamptz;
    v_change timestamptz;
begin
    if v_is_fixed and v_jump < interval '0' then
        v_change := dbos._clock_change(p_after - interval '3 hours', p_after);
        p_after := greatest(p_after, v_change - v_jump - interval '1 second');
    end if;

    loop
        v_tick := (dbos._next_cron_time(p_cron, (p_after at time zone 'UTC') + v_offset) - v_offset)
            at time zone 'UTC';
        v_horizon := least(v_tick, p_after + interval '48 hours');
        v_jump := dbos._utc_offset(v_horizon) - v_offset;

        if v_jump <> interval '0' then
            v_change := dbos._clock_change(p_after, v_horizon);
            if v_is_fixed and v_tick < v_change + v_jump then
                return v_change;
            end if;
            p_after := v_change - interval '1 second'
                - case when v_is_fixed then least(v_jump, '0') else '0' end;
            v_offset := v_offset + v_jump;
        elsif v_tick = v_horizon then
            return v_tick;
        else
            p_after := v_tick - interval '24 hours';
            v_offset := dbos._utc_offset(p_after);
        end if;
    end loop;
end;
$$;

-- A span of keep_house, as fire_schedule takes it back.
create or replace function dbos._with_ticks(p_span jsonb)
returns jsonb
language plpgsql set timezone = 'UTC' as $$
declare
    v_until bigint := (p_span ->> 'until')::bigint;
    v_tick timestamptz := to_timestamp(floor((p_span ->> 'after')::bigint / 1000.0));
    v_previous timestamptz;
    v_cron jsonb;
    v_ticks text[] := '{}';
begin
    -- `at time zone` would take a name such as CET for an abbreviation, which has no summer time.
    perform set_config('timezone', coalesce(nullif(p_span ->> 'timezone', ''), 'UTC'), true);
    v_cron := dbos._parse_cron(p_span ->> 'cron');
    loop
        v_previous := v_tick;
        v_tick := dbos._next_tick(v_cron, v_tick);
        exit when dbos._to_instant(v_tick) > v_until;
        if cardinality(v_ticks) = 100 then
            v_until := dbos._to_instant(v_previous);
            exit;
        end if;
        v_ticks := v_ticks || to_char(v_tick, 'YYYY-MM-DD"T"HH24:MI:SSTZH:TZM');
    end loop;
    return p_span || jsonb_build_object(
        'ticks', v_ticks, 'until', v_until, 'next_at', dbos._to_instant(v_tick)
    );
exception when data_exception then
    return p_span || jsonb_build_object('error', sqlerrm);
end;
$$;
