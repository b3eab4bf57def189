create table dbos.audit_entries (
    entry_id bigint generated always as identity primary key,
    done_at bigint not null,
    action text not null,
    subject_kind text not null,
    subject text not null,
    detail jsonb,
    role_name text not null,
    login_name text not null,
    actor text,
    client text,
    client_address inet
);
comment on table dbos.audit_entries is 'Who changed what. An entry outlasts its subject.';

create index audit_entries_time_idx on dbos.audit_entries (done_at);
create index audit_entries_subject_idx on dbos.audit_entries (subject);

create table dbos.audit_retention (
    only_row boolean primary key default true constraint has_one_row check (only_row),
    keep_ms bigint
);
comment on table dbos.audit_retention is 'How long audit entries are kept. Null is for ever.';

insert into dbos.audit_retention (keep_ms) values (400 * 86400000::bigint);
