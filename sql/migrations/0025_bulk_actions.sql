create table dbos.bulk_runs (
    action_id bigint generated always as identity primary key,
    idempotency_key text unique,
    action text not null
    constraint is_known_action check (action in ('retry', 'cancel', 'resume', 'delete')),
    is_forced boolean not null,
    spread_ms bigint not null,
    description text,
    counted_at bigint not null,
    started_at bigint not null,
    ended_at bigint,
    was_stopped boolean not null default false,
    total integer not null default 0,
    remaining integer not null default 0,
    outcomes jsonb not null default '{}',
    pace_ms double precision not null default 0,
    next_at double precision not null,
    last_position integer not null default 0,
    role_name text not null,
    login_name text not null,
    actor text,
    client text,
    client_address inet
);
comment on table dbos.bulk_runs is 'Each bulk action: who started it, its pace and its progress.';

create index bulk_runs_due_idx on dbos.bulk_runs (next_at) where ended_at is null;
create index bulk_runs_ended_idx on dbos.bulk_runs (ended_at) where ended_at is not null;

-- No foreign key to the workflow, since an item outlasts one that it deletes.
create table dbos.bulk_items (
    action_id bigint not null references dbos.bulk_runs on delete cascade,
    workflow_uuid text not null,
    position integer not null,
    counted_status text,
    counted_since bigint,
    busy_until bigint not null default 0,
    outcome text,
    reason text,
    primary key (action_id, workflow_uuid)
);
comment on table dbos.bulk_items is
'Each workflow of a bulk action, with the state that it was counted in and what became of it.';

create index bulk_items_waiting_idx on dbos.bulk_items (action_id, busy_until, position)
where outcome is null;
create index bulk_items_skipped_idx on dbos.bulk_items (action_id, position)
where reason is not null;
