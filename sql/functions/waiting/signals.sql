-- A writer only appends a signal, so it takes no lock and needs no fresh snapshot. Workers turn
-- signals into wake-ups. Writers signal from triggers, because official clients write directly.

-- What a wait is for, and what a signal says has happened. Only those that agree need a look.
create or replace function dbos._change(p_kind text, p_key text)
returns text
language sql immutable as $$
    select case
        when p_kind in ('event', 'stream', 'reply') then p_kind || ' ' || p_key
        when p_kind = 'result' then 'outcome'
        else p_kind
    end;
$$;

create or replace function dbos._signal(p_subject_id text, p_kind text, p_key text default null)
returns void
language plpgsql as $$
begin
    insert into dbos.signals (subject_id, change)
    values (p_subject_id, dbos._change(p_kind, p_key));

    perform from dbos.waits as wait where wait.subject_id = p_subject_id limit 1;
    if found then
        perform dbos._wake_workers();
    end if;
end;
$$;

create or replace function dbos._signal_change()
returns trigger
language plpgsql security definer
set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    case tg_table_name
        when 'notifications' then perform dbos._signal(new.destination_uuid, 'message');
        when 'workflow_events' then perform dbos._signal(new.workflow_uuid, 'event', new.key);
        when 'streams' then perform dbos._signal(new.workflow_uuid, 'stream', new.key);
        when 'requests' then perform dbos._signal(old.workflow_uuid, 'reply', old.request_id);
        else perform dbos._signal(old.workflow_uuid, 'outcome');
    end case;
    return null;
end;
$$;

create or replace trigger dbos_pg_signal
after insert on dbos.notifications
for each row execute function dbos._signal_change();

create or replace trigger dbos_pg_signal
after insert on dbos.workflow_events
for each row execute function dbos._signal_change();

create or replace trigger dbos_pg_signal
after insert on dbos.streams
for each row execute function dbos._signal_change();

-- A rewind deletes messages, and then no reply will come.
create or replace trigger dbos_pg_signal
after delete on dbos.requests
for each row when (old.serialization is null)
execute function dbos._signal_change();

create or replace trigger dbos_pg_signal_end
after update of status on dbos.workflow_status
for each row when (new.is_awaited and new.status not in ('PENDING', 'ENQUEUED', 'DELAYED'))
execute function dbos._signal_change();

create or replace trigger dbos_pg_signal_delete
after delete on dbos.workflow_status
for each row when (old.is_awaited and old.status not in ('SUCCESS', 'ERROR'))
execute function dbos._signal_change();

-- Reads up to p_most of the waits on a subject, or of a waiter. Gives how many it read, and those
-- that need a look. The keys of p_changes are what has happened to the subject.
create or replace function dbos._named_waits(
    p_subject_id text,
    p_waiter_id text,
    p_changes jsonb,
    p_most integer,
    out read_count integer,
    out wait_ids bigint[]
)
language plpgsql stable as $$
begin
    select count(*), coalesce(array_agg(named.wait_id) filter (where named.needs_look), '{}')
    into read_count, wait_ids
    from (
        select wait.wait_id, p_changes ? '' or p_changes ? dbos._change(wait.kind, wait.key)
        from dbos.waits as wait
        where wait.subject_id = p_subject_id
        union all
        select wait.wait_id, wait.subject_id is not null
        from dbos.waits as wait
        where wait.workflow_uuid = p_waiter_id
        limit p_most
    ) as named (wait_id, needs_look);
end;
$$;

-- Puts signals that were taken back, for housekeeping alone.
create or replace function dbos._keep_signals(p_subject_id text, p_waiter_id text, p_changes jsonb)
returns void
language plpgsql as $$
begin
    insert into dbos.signals (subject_id, waiter_id, change, is_wide)
    select p_subject_id, p_waiter_id, nullif(news.change, ''), true
    from jsonb_object_keys(p_changes) as news (change);
end;
$$;

-- Deletes a batch of signals, and gives the waits to look at now. It postpones the others that they
-- name. No index resumes the reading of one workflow's waits, so a claim leaves a long list to
-- housekeeping, which notes its ids in one pass.
-- Locks: those signals, skipping the busy ones.
create or replace function dbos._take_signals(
    p_is_claim boolean, out wait_ids bigint[], out has_more boolean
)
language plpgsql as $$
declare
    v_taken constant bigint[] := array(
        select signal.signal_id from dbos.signals as signal
        where not (p_is_claim and signal.is_wide is true)
        order by signal.signal_id
        limit 1000
        for update skip locked
    );
    v_news record;
    v_named record;
    v_left integer := 1000;
    v_most integer;
    v_source_hash bigint;
    v_later bigint[] := '{}';
    v_needs_help boolean := false;
begin
    wait_ids := '{}';
    has_more := cardinality(v_taken) = 1000;
    if cardinality(v_taken) = 0 then
        return;
    end if;

    for v_news in
        with taken as (
            delete from dbos.signals as signal
            where signal.signal_id = any(v_taken)
            returning signal.subject_id, signal.waiter_id, signal.change
        )
        select
            taken.subject_id, taken.waiter_id,
            jsonb_object_agg(coalesce(taken.change, ''), true) as changes
        from taken
        group by taken.subject_id, taken.waiter_id
    loop
        -- While a long list is being looked at, more of the same news waits, and so counts once.
        v_source_hash := hashtextextended(v_news.subject_id || v_news.changes::text, 0);
        perform from dbos.wait_reviews as review where review.source_hash = v_source_hash limit 1;
        if found then
            perform dbos._keep_signals(v_news.subject_id, v_news.waiter_id, v_news.changes);
            has_more := true;
            v_needs_help := true;
            continue;
        end if;

        -- Most name a wait or two, and are served however much the others have cost.
        v_most := case when p_is_claim then greatest(v_left, 5) end;
        v_named := dbos._named_waits(v_news.subject_id, v_news.waiter_id, v_news.changes, v_most);
        v_left := v_left - v_named.read_count;

        if v_named.read_count = v_most then
            perform dbos._keep_signals(v_news.subject_id, v_news.waiter_id, v_news.changes);
            v_needs_help := true;
        elsif cardinality(v_named.wait_ids) > dbos._review_size() then
            perform dbos._postpone_reviews(v_named.wait_ids, v_source_hash);
            v_needs_help := true;
        elsif cardinality(wait_ids) + cardinality(v_named.wait_ids) <= dbos._review_size() then
            wait_ids := wait_ids || v_named.wait_ids;
        else
            v_later := array_cat(v_later, v_named.wait_ids);
        end if;
    end loop;

    perform dbos._postpone_reviews(v_later);
    if p_is_claim and (v_needs_help or cardinality(v_later) > dbos._review_size()) then
        perform dbos._wake_housekeepers();
    end if;
end;
$$;

-- Makes the workflows that a batch of signals wakes due at p_now. New signals and postponed looks
-- each have a share, so that neither waits for the other. True if another call would get further.
-- Locks: those signals, their waiters and what they await, skipping whatever is busy.
create or replace function dbos._deliver_signals(p_now bigint, p_is_claim boolean)
returns boolean
language plpgsql as $$
declare
    v_new constant record := dbos._take_signals(p_is_claim);
    v_wait_ids bigint[] := v_new.wait_ids || dbos._take_reviews();
    v_busy bigint[];
    v_last_id bigint;
begin
    -- Housekeeping goes on past batches that are all busy, once round at most, so that the waits of
    -- a locked workflow hold up no others.
    for v_batch in 1..100 loop
        exit when cardinality(v_wait_ids) = 0;
        v_busy := dbos._review_waits(v_wait_ids, p_now);
        -- Not by counting, since a wait may be named twice.
        if not v_wait_ids <@ v_busy then
            perform dbos._postpone_reviews(v_busy);
            return v_new.has_more or exists (select from dbos.wait_reviews);
        end if;

        v_last_id := coalesce(
            v_last_id, (select max(review.review_id) from dbos.wait_reviews as review), 0
        );
        perform dbos._postpone_reviews(v_busy);
        exit when p_is_claim or v_batch = 100 or not exists (
            select from dbos.wait_reviews as review where review.review_id <= v_last_id
        );
        v_wait_ids := dbos._take_reviews();
    end loop;
    return v_new.has_more;
end;
$$;
