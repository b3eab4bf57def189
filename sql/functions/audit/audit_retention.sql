-- Only the schema's owner may call it, or whoever is audited could erase the log. Raises: 22023.
create or replace function dbos.set_audit_retention(keep interval)
returns void
language plpgsql as $$
declare
    v_keep_ms constant bigint := dbos._checked_duration('keep', dbos._to_ms(keep));
begin
    if v_keep_ms < 86400000 then
        perform dbos._refuse(
            format('keep is %s, and must be a day or more', dbos._in_words(v_keep_ms)),
            'In an interval, a bare number is seconds and M is minutes. Write ''90 days''.'
        );
    end if;

    update dbos.audit_retention as rule set keep_ms = v_keep_ms
    where rule.keep_ms is distinct from v_keep_ms;
    if found then
        perform dbos._audit(
            'set_retention', 'audit_log', '{audit_log}',
            jsonb_build_object('keep', dbos._in_words(v_keep_ms))
        );
    end if;
end;
$$;
comment on function dbos.set_audit_retention is
'Has workers delete audit entries that are older than `keep`. Null keeps them for ever.';

-- Locks: a batch of old entries, skipping the busy ones.
create or replace function dbos._prune_audit_log(p_now bigint)
returns integer
language plpgsql as $$
declare
    v_cutoff constant bigint := p_now - (select rule.keep_ms from dbos.audit_retention as rule);
    v_count integer;
begin
    delete from dbos.audit_entries as entry
    where entry.entry_id = any(array(
        select aged.entry_id from dbos.audit_entries as aged
        where aged.done_at < v_cutoff
        order by aged.done_at
        limit 1000
        for update skip locked
    ));
    get diagnostics v_count = row_count;
    return v_count;
end;
$$;
