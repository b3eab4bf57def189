-- Keeps a subject that changes often from having all its waits noted again for each change.

alter table dbos.wait_reviews add column source_hash bigint;
comment on column dbos.wait_reviews.source_hash is
'For part of a long list, a hash of the subject and the changes that named it.';

create index wait_reviews_source_idx on dbos.wait_reviews (source_hash)
where source_hash is not null;

-- It gains a parameter.
drop function if exists dbos._postpone_reviews(bigint[]);
