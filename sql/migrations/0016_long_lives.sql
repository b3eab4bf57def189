-- Generations, requests that want a reply, and cancels with a grace.

alter table dbos.workflow_status
add column generation integer,
add column cancel_state text,
add column cancels_children boolean;
comment on column dbos.workflow_status.generation is
'How often it has continued as new. Null if never.';
comment on column dbos.workflow_status.cancel_state is
'After request_cancel: `requested`, `requested_at_rest` if no step was under way, then `heard`.';
comment on column dbos.workflow_status.cancels_children is
'True if its cancel was requested with `children`.';

create table dbos.requests (
    request_id text primary key
    references dbos.notifications (message_uuid) on update cascade on delete cascade,
    workflow_uuid text not null,
    asker_id text,
    ask_step_id integer,
    received_step_id integer,
    reply_step_id integer,
    output text,
    error text,
    serialization text
);
create index requests_received_idx on dbos.requests (workflow_uuid, received_step_id)
where received_step_id is not null;
comment on table dbos.requests is 'The messages whose senders want a reply, with the replies.';

-- Not valid, which spares the scan: the rows that are there pass the old rule.
alter table dbos.waits
drop constraint wait_kind_is_known,
add constraint wait_kind_is_known check (
    kind in (
        'sleep', 'retry', 'timer', 'lock', 'message', 'event', 'stream', 'reply', 'outcome',
        'result'
    )
) not valid;
