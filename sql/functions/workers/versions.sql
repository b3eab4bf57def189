-- Null if the application has no version yet.
create or replace function dbos._latest_version(p_application text)
returns text
language plpgsql stable as $$
begin
    return (
        select known.version_name
        from dbos.application_versions as known
        where known.application_name = p_application or known.application_name is null
        order by known.version_timestamp desc
        limit 1
    );
end;
$$;

-- Records a version. A new one becomes the latest, and a known one does if p_promote.
-- Locks: the version. Raises: 22023 if the name is another application's.
create or replace function dbos._register_version(
    p_application text, p_version text, p_promote boolean
)
returns void
language plpgsql as $$
declare
    v_owner text;
    v_newest bigint;
begin
    -- Past every other, even if they were registered within this millisecond.
    select greatest(dbos._now_ms(), max(known.version_timestamp) + 1) into v_newest
    from dbos.application_versions as known
    where coalesce(known.application_name = p_application, true);

    insert into dbos.application_versions (
        version_id, version_name, version_timestamp, created_at, application_name
    )
    values (gen_random_uuid(), p_version, v_newest, dbos._now_ms(), p_application)
    on conflict do nothing;

    update dbos.application_versions as known
    set application_name = coalesce(known.application_name, p_application),
        version_timestamp = case when p_promote then v_newest else known.version_timestamp end
    where known.version_name = p_version
    returning known.application_name into v_owner;

    if v_owner <> p_application then
        perform dbos._refuse(
            format('version %L belongs to application %L', p_version, v_owner),
            'Version names are unique across applications.'
        );
    end if;
end;
$$;

-- Locks: the version. Raises: 22023.
create or replace function dbos.set_latest_version(version text)
returns void
language plpgsql as $$
declare
    v_application text;
begin
    select known.application_name into v_application
    from dbos.application_versions as known
    where known.version_name = version;
    if not found then
        perform dbos._refuse(format('version %L has never been launched', version));
    end if;

    perform dbos._register_version(v_application, version, true);
    perform dbos._wake_workers();
    perform dbos._audit('set_latest', 'version', array[version]);
end;
$$;
comment on function dbos.set_latest_version is
'Sends the workflows that have no version to this one, as when a deploy is rolled back.';
