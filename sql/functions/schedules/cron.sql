-- Checking cron expressions and zones. Workers work out the ticks, and catch what passes here.

create or replace function dbos._month_names()
returns text[]
language sql immutable as $$
    select '{jan,feb,mar,apr,may,jun,jul,aug,sep,oct,nov,dec}'::text[];
$$;

create or replace function dbos._weekday_names()
returns text[]
language sql immutable as $$
    select '{sun,mon,tue,wed,thu,fri,sat}'::text[];
$$;

-- The values that a field matches. The last day of a month counts as 1, which every month has.
-- Raises: 22023.
create or replace function dbos._cron_values(
    p_field text, p_title text, p_low integer, p_high integer, p_names text[] default '{}'
)
returns integer[]
language plpgsql as $$
declare
    v_part text;
    v_plain text;
    v_found text[];
    v_first integer;
    v_last integer;
    v_values integer[];
begin
    foreach v_part in array string_to_array(p_field, ',') loop
        v_plain := case p_title
            when 'day of the month' then regexp_replace(lower(v_part), '^lw?$', '1')
            when 'day of the week'
                then regexp_replace(lower(v_part), E'^([0-9]+)l$|^(\\w+)#[1-5]$', E'\\1\\2')
            else lower(v_part)
        end;
        for v_index in 1..cardinality(p_names) loop
            v_plain := regexp_replace(
                v_plain, '(^|-)' || p_names[v_index] || E'\\M',
                E'\\1 ' || p_low + v_index - 1, 'g'
            );
        end loop;
        v_found := regexp_match(
            regexp_replace(replace(v_plain, ' ', ''), E'^\\*(?=/|$)', p_low || '-' || p_high),
            '^([0-9]{1,4})(?:-([0-9]{1,4}))?(?:/(0*[1-9][0-9]{0,3}))?$'
        );
        v_first := v_found[1];
        v_last := coalesce(
            v_found[2]::integer, case when v_found[3] is null then v_first else p_high end
        );

        if v_found is null or v_first not between p_low and p_high or v_last > p_high then
            perform dbos._refuse(format(
                'cron has %L for the %s, which runs from %s to %s', v_part, p_title, p_low, p_high
            ));
        elsif v_last < v_first then
            perform dbos._refuse(
                format('cron has %L for the %s, a range that runs backwards', v_part, p_title),
                'Write it as two ranges, with a comma between them.'
            );
        end if;
        v_values := v_values
            || array(select generate_series(v_first, v_last, coalesce(v_found[3]::integer, 1)));
    end loop;
    return v_values;
end;
$$;

-- Gives the expression in its clean form. Raises: 22023.
create or replace function dbos._checked_cron(p_cron text)
returns text
language plpgsql as $$
declare
    v_cron text := btrim(regexp_replace(dbos._required_name('cron', p_cron), E'\\s+', ' ', 'g'));
    v_fields text[];
    v_days integer[];
    v_months integer[];
begin
    v_cron := case lower(v_cron)
        when '@hourly' then '0 * * * *'
        when '@daily' then '0 0 * * *'
        when '@midnight' then '0 0 * * *'
        when '@weekly' then '0 0 * * 0'
        when '@monthly' then '0 0 1 * *'
        when '@yearly' then '0 0 1 1 *'
        when '@annually' then '0 0 1 1 *'
        else replace(v_cron, '?', '*')
    end;
    -- Sunday is day 0, unless it ends a range.
    v_cron := regexp_replace(v_cron, E'\\m(mon|tue|wed|thu|fri|sat)-sun\\M', E'\\1-7', 'gi');

    v_fields := string_to_array(v_cron, ' ');
    if cardinality(v_fields) = 5 then
        v_fields := '0'::text || v_fields;
    elsif cardinality(v_fields) <> 6 then
        perform dbos._refuse(format(
            'cron must have five fields, or six with seconds first; %L has %s',
            p_cron, cardinality(v_fields)
        ));
    end if;

    perform
        dbos._cron_values(v_fields[1], 'second', 0, 59),
        dbos._cron_values(v_fields[2], 'minute', 0, 59),
        dbos._cron_values(v_fields[3], 'hour', 0, 23),
        dbos._cron_values(v_fields[6], 'day of the week', 0, 7, dbos._weekday_names());
    v_days := dbos._cron_values(v_fields[4], 'day of the month', 1, 31);
    v_months := dbos._cron_values(v_fields[5], 'month', 1, 12, dbos._month_names());

    -- With both day fields restricted, the day of the week is enough to fire.
    if (v_fields[4] like '*%' or v_fields[6] like '*%') and not exists (
        select from unnest(v_months) as month (number)
        where ('{31,29,31,30,31,30,31,31,30,31,30,31}'::integer[])[month.number] >= any(v_days)
    ) then
        perform dbos._refuse(format('cron %L names a day that its months do not have', p_cron));
    end if;
    return v_cron;
end;
$$;

-- Gives the zone as the time zone database spells it. Raises: 22023.
create or replace function dbos._checked_timezone(p_timezone text)
returns text
language plpgsql as $$
declare
    v_name text;
begin
    if p_timezone is null or lower(p_timezone) = 'utc' then
        return upper(p_timezone);
    end if;

    select zone.name into v_name
    from pg_catalog.pg_timezone_names as zone
    where lower(zone.name) = lower(replace(btrim(p_timezone), ' ', '_'));
    if not found then
        perform dbos._refuse(format(
            'timezone %L is not the name of a zone, such as Europe/Paris', p_timezone
        ));
    end if;
    return v_name;
end;
$$;
