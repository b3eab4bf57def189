alter table dbos.worker_leases add column heard_at timestamptz default clock_timestamp();
comment on column dbos.worker_leases.heard_at is
'Its last heartbeat. Unlike renewed_at, an outage does not move it.';
