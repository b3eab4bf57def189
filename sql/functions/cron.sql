-- Checking cron expressions and zones. Workers work out the ticks, and catch what passes here.

create or replace function dbos._check_cron_field(
    p_field text, p_title text, p_low integer, p_high integer, p_names text
)
returns void
language plpgsql as $$
declare
    v_value constant text := '(\d{1,4}' || coalesce('|' || p_names, '') || ')';
    v_special constant text := case p_title
        when 'day of the month' then '|LW?'
        when 'day of the week' then format('|%1$sL|%1$s#[1-5]', v_value)
        else ''
    end;
    v_part text;
begin
    foreach v_part in array string_to_array(p_field, ',') loop
        if v_part !~* format('^((\*|%1$s(-%1$s)?)(/0*[1-9]\d{0,3})?%2$s)$', v_value, v_special)
            or exists (
                select from regexp_matches(v_part, '(?:^|-)(\d{1,4})', 'g') as found (digits)
                where found.digits[1]::integer not between p_low and p_high
            )
        then
            perform dbos._refuse(format(
                'cron has %L for the %s, which runs from %s to %s', v_part, p_title, p_low, p_high
            ));
        end if;
    end loop;
end;
$$;

-- Gives the expression in its clean form. Raises: 22023.
create or replace function dbos._checked_cron(p_cron text)
returns text
language plpgsql as $$
declare
    v_cron text := btrim(regexp_replace(dbos._required_name('cron', p_cron), '\s+', ' ', 'g'));
    v_fields text[];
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
        dbos._check_cron_field(v_fields[1], 'second', 0, 59, null),
        dbos._check_cron_field(v_fields[2], 'minute', 0, 59, null),
        dbos._check_cron_field(v_fields[3], 'hour', 0, 23, null),
        dbos._check_cron_field(v_fields[4], 'day of the month', 1, 31, null),
        dbos._check_cron_field(
            v_fields[5], 'month', 1, 12, 'jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec'
        ),
        dbos._check_cron_field(v_fields[6], 'day of the week', 0, 7, 'sun|mon|tue|wed|thu|fri|sat');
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
