alter table dbos.worker_leases add column heard_at timestamptz;
-- Set apart from `add column`, where a volatile default would rewrite the table.
alter table dbos.worker_leases alter column heard_at set default clock_timestamp();
comment on column dbos.worker_leases.heard_at is
'Its last heartbeat. Unlike renewed_at, an outage does not move it.';
